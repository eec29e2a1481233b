//! Random operations on a real store, from two connections, must keep every promise of the state machine.

use std::time::Duration;

use policy::{Authority, Proof, Reviewer};
use serde_json::json;

use super::ProposalState::*;
use super::*;
use crate::Ledger;

const STATES: [ProposalState; 9] = [Pending, Approved, Executing, Done, Failed, Unknown, Rejected, Expired, Stale];

fn metadata(call: u8, approved_for: Duration) -> ProposalMetadata {
    let reviewer = |name: &str| Reviewer { name: name.into(), proofs: vec![Proof::User(name.into())] };
    let reviewers = ["owner", "one", "two"].map(reviewer).into();
    let authority = Authority { name: "test".into(), reviewers, approvals: 2, excluded: Some("owner".into()) };
    serde_json::from_value(json!({
        "session": "s", "requester": "owner", "workspace": "/w", "origin": Origin::default(), "rules": [], "why": "",
        "action": {"verb": "deploy", "kind": "host", "resource": "r", "environment": "test", "reversible": true, "own": false, "tier": 2},
        "effect": "", "delivery": {}, "authority": authority, "call": call.to_string(),
        "approved_for": approved_for, "keep_for": Duration::ZERO,
    }))
    .unwrap()
}

fn assert_promises(proposal: &Proposal) {
    let states: Vec<_> = proposal.steps.iter().map(|step| step.state).collect();
    assert!(states[0] == Pending && states.last() == Some(&proposal.state), "{states:?}");
    assert!(states.iter().rev().skip(1).all(|state| !state.has_ended()), "{states:?}");
    let runs = states.iter().filter(|state| **state == Executing).count();
    assert!(
        runs <= 1 && (runs == 1 || !states.iter().any(|state| matches!(state, Done | Failed | Unknown))),
        "{states:?}"
    );
    if runs == 1 {
        let mut approvers: Vec<_> =
            proposal.rulings().map(|ruling| (ruling.reviewer.as_str(), ruling.approves)).collect();
        approvers.sort_unstable();
        assert_eq!(approvers, [("one", true), ("two", true)]);
        assert!(
            proposal.rulings().all(|ruling| ruling.digest == proposal.digest)
                && !proposal.metadata.approved_for.is_zero()
        );
    }
}

#[test]
fn nothing_runs_twice_or_without_its_approvals() {
    let (random, folder) = (&mut fastrand::Rng::with_seed(5), tempfile::tempdir().unwrap());
    let ledger = Ledger::within(folder.path());
    std::fs::create_dir(&ledger.logs).unwrap();
    let running = std::fs::File::create(ledger.logs.join("running.jsonl")).unwrap();
    running.lock().unwrap();
    let mut stores = [ledger.open_proposals().unwrap(), ledger.open_proposals().unwrap()];
    stores.iter_mut().for_each(LocalStore::skip_syncs);

    for round in 0..1500 {
        let (store, life) = (&mut stores[random.usize(..2)], Duration::from_secs(random.u64(..5) * 100));
        let call = metadata(random.u8(..3), life);
        let (Proposed::New(proposal) | Proposed::Known(proposal)) = store
            .propose(
                ProposalMetadata { session: round.to_string(), ..call },
                &Payload::default(),
                Duration::from_mins(9),
            )
            .unwrap();
        let result = if random.bool() {
            let proof = Proof::User(random.choice(["owner", "one", "two", "one", "two", "other"]).unwrap().into());
            let digest = if random.u8(..8) == 0 { "other".into() } else { proposal.digest };
            let (approves, reviewer, authority) = (random.u8(..12) > 0, String::new(), String::new());
            let ruling =
                Ruling { approves, reviewer, authority, proof, digest, signature: None, comment: None, reading_ms: 0 };
            store.rule(&proposal.id, ruling).map(drop)
        } else {
            let (from, any) = (
                if random.bool() { proposal.state } else { random.choice(STATES).unwrap() },
                random.choice(STATES).unwrap(),
            );
            let executor = random.choice(["running", "crashed"]).map(str::to_owned);
            store.advance(
                &proposal.id,
                from,
                Step { executor, ..Step::to(if random.bool() { Executing } else { any }) },
            )
        };
        assert!(!matches!(result, Err(StoreError::Unusable { .. })), "{result:?}");
    }
    let mut reached = std::collections::BTreeSet::new();
    let mut check = |proposal: Proposal| {
        assert_promises(&proposal);
        reached.extend(proposal.steps.iter().map(|step| step.state));
    };
    stores[0].each(&Filter::default(), &mut check).unwrap();
    assert_eq!(reached, STATES.into());
}
