//! The promises of the state machine: under random changes to a real store from two connections, and at set times.

use std::time::{Duration, SystemTime};

use policy::{Authority, Proof, Reviewer};
use serde_json::json;

use super::ProposalState::*;
use super::machine::ProposalDraft;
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
    let random = &mut fastrand::Rng::with_seed(5);
    let folder = tempfile::tempdir().unwrap();
    let ledger = Ledger::within(folder.path());
    std::fs::create_dir(&ledger.logs).unwrap();
    let running = std::fs::File::create(ledger.logs.join("running.jsonl")).unwrap();
    running.lock().unwrap();
    let mut stores = [ledger.open_proposals().unwrap(), ledger.open_proposals().unwrap()];
    stores.iter_mut().for_each(LocalStore::skip_syncs);

    for round in 0..1500 {
        let store = &mut stores[random.usize(..2)];
        let life = Duration::from_secs(random.u64(..5) * 100);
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
            let digest = if random.u8(..8) == 0 { "other".into() } else { proposal.digest.clone() };
            store.rule(&proposal.id, Ruling { proof, digest, ..ruling(&proposal, random.u8(..12) > 0) }).map(drop)
        } else {
            let from = if random.bool() { proposal.state } else { random.choice(STATES).unwrap() };
            let any = random.choice(STATES).unwrap();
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

const START: SystemTime = SystemTime::UNIX_EPOCH;

fn pending(metadata: ProposalMetadata) -> (Proposal, StoredPayload) {
    let head = json!(Payload::default()).to_string();
    let pending_for = Duration::from_secs(100);
    let draft =
        ProposalDraft { id: "p-1".into(), metadata, head, body: Vec::new(), pending_for, earlier: None, note: None };
    machine::propose(draft, 0, None, START).unwrap()
}

fn ruling(proposal: &Proposal, approves: bool) -> Ruling {
    Ruling {
        approves,
        reviewer: "one".into(),
        authority: "test".into(),
        proof: Proof::User("one".into()),
        digest: proposal.digest.clone(),
        signature: None,
        comment: None,
        reading_ms: 0,
    }
}

#[test]
fn a_rejection_answers_for_one_minute_of_its_own_session() {
    let (mut proposal, _) = pending(metadata(0, Duration::ZERO));
    let rejection = ruling(&proposal, false);
    machine::rule(&mut proposal, rejection, None, &|_| true, START).unwrap();
    let mut stands = |session, seconds| machine::repeat(&mut proposal, session, START + Duration::from_secs(seconds));
    assert_eq!([stands("s", 59), stands("s", 60), stands("another", 0)], [true, false, false]);
}

#[test]
fn a_plain_step_cannot_carry_an_approval() {
    let (mut proposal, payload) = pending(metadata(0, Duration::ZERO));
    let approval = ruling(&proposal, true);
    let step = Step { ruling: Some(approval.clone()), ..Step::to(Pending) };
    machine::advance(&mut proposal, Pending, step, None, &|_| true, START).unwrap();
    assert_eq!(proposal.rulings().count(), 0);
    machine::rule(&mut proposal, approval, Some(&payload), &|_| true, START).unwrap();
    assert_eq!((proposal.rulings().count(), proposal.state), (1, Approved));
}

#[test]
fn a_claim_needs_its_approvals_to_count_still() {
    for (still_count, state) in [(true, Executing), (false, Stale)] {
        let (mut proposal, payload) = pending(metadata(0, Duration::from_secs(100)));
        let approval = ruling(&proposal, true);
        machine::rule(&mut proposal, approval, Some(&payload), &|_| true, START).unwrap();
        machine::advance(&mut proposal, Approved, Step::to(Executing), None, &|_| still_count, START).unwrap();
        assert_eq!((proposal.state, machine::check_claim(&proposal, Executing).is_ok()), (state, still_count));
    }
}

#[test]
fn a_rejection_of_a_push_is_shown_in_every_workspace_and_of_a_command_in_its_own() {
    for (form, is_shown_elsewhere) in [(Form::Push, true), (Form::Command, false)] {
        let folder = tempfile::tempdir().unwrap();
        let mut store = Ledger::within(folder.path()).open_proposals().unwrap();
        store.skip_syncs();
        let mut reject = |call, workspace: &str| {
            let metadata = ProposalMetadata { form, workspace: workspace.into(), ..metadata(call, Duration::ZERO) };
            let (Proposed::New(new) | Proposed::Known(new)) =
                store.propose(metadata, &Payload::default(), Duration::from_hours(10)).unwrap();
            store.rule(&new.id, ruling(&new, false)).unwrap();
            (store.precedents(&new).unwrap().into_iter().map(|earlier| earlier.id).collect::<Vec<_>>(), new.id)
        };
        let (_, first) = reject(0, "/a");
        assert_eq!(reject(1, "/b").0.contains(&first), is_shown_elsewhere);
        // Those of another target must not crowd it out.
        reject(2, "/b");
        reject(3, "/b");
        assert_eq!(reject(4, "/a").0.contains(&first), !is_shown_elsewhere);
    }
}
