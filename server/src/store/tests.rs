//! Plays the same seeded sequences of changes against the local store and the server's, and compares every answer.

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use ledger::ProposalState::{self, *};
use ledger::wire::{RulingRequest, StepRequest, Submission};
use ledger::{Ledger, LocalStore, Payload, Proposal, ProposalMetadata, ProposalReader, Proposed, Ruling, SigningKey};
use ledger::{Statement, Step, Store, StoreError, TransitionError, machine};
use policy::Proof;
use serde_json::{Value, json};

use super::proposals::{self, ProposalQuery};
use super::transitions;
use crate::access::{Caller, Person};
use crate::db::{DatabaseLocation, DatabasePool, Transaction};
use crate::error::{Result, ServerError, StateConflict};
use crate::site::Site;

const STATES: [ProposalState; 9] = ProposalState::ALL;
const CONFIG: &str = "projects.team.authority = [{ groups = ['reviewers'], approvals = 2 }]";

/// A server's id is six digits longer than a local one.
const PADDING: &str = "ffffff";

/// No test waits: a span either is over at once or outlasts the test.
const LONG: Duration = Duration::from_hours(10);

struct StorePair {
    local: LocalStore,
    ledger: Ledger,
    server: Arc<DatabasePool>,
    site: Site,
    /// The local ids, oldest first.
    ids: Vec<String>,
    /// Each state and each refusal that has come up.
    seen: BTreeSet<String>,
    _running: File,
    _folder: tempfile::TempDir,
}

fn caller(name: &str) -> Caller {
    let groups = Vec::from_iter(["one", "two"].contains(&name).then(|| "reviewers".into()));
    let person = Person::by_link(name, groups, false);
    let projects = [("team".into(), Vec::new())].into();
    Caller { id: person.id.clone(), name: name.into(), person: Some(person), projects, secret: String::new() }
}

fn span(random: &mut Rng) -> Duration {
    if random.u8(..8) == 0 { Duration::ZERO } else { LONG }
}

fn variant(error: &TransitionError) -> String {
    format!("{error:?}").chars().take_while(char::is_ascii_alphabetic).collect()
}

/// All of a proposal that both stores must agree on.
fn view(proposal: &Proposal, precedents: &[Proposal], corrections: &[Proposal], is_intact: Option<bool>) -> String {
    let step = |step: &Step| {
        let ruling = step.ruling.as_ref();
        let ruling = ruling.map(|one| json!([one.approves, one.reviewer, one.comment, one.digest == proposal.digest]));
        // Each store has its own way to notice that an executor is gone, and its own words for that.
        let note = step.note.as_ref().filter(|_| step.state != Unknown);
        json!([step.state, note, step.executor, step.unverified, ruling])
    };
    let ids = |proposals: &[Proposal]| proposals.iter().map(|one| json!(one.id)).collect::<Value>();
    let view = json!({
        "state": proposal.state, "attempts": proposal.attempts, "earlier": proposal.earlier,
        "key": proposal.metadata.idempotency, "steps": proposal.steps.iter().map(step).collect::<Value>(),
        "precedents": ids(precedents), "corrections": ids(corrections), "is_intact": is_intact,
    });
    view.to_string().replace(PADDING, "")
}

impl StorePair {
    fn new() -> Self {
        // In memory, since each store syncs every change.
        let folder = tempfile::tempdir_in("/dev/shm").unwrap();
        let ledger = Ledger::within(folder.path());
        std::fs::create_dir(&ledger.logs).unwrap();
        let running = File::create(ledger.session("running").path).unwrap();
        running.lock().unwrap();
        let decision_key = SigningKey::from_seed(&"0".repeat(64)).unwrap();
        Self {
            local: ledger.open_proposals().unwrap(),
            ledger,
            server: DatabasePool::open(DatabaseLocation::Sqlite(folder.path().join("server.db")), Default::default())
                .unwrap(),
            site: Site::new(toml::from_str(CONFIG).unwrap(), "http://server.test".into(), decision_key.into()),
            ids: Vec::new(),
            seen: BTreeSet::new(),
            _running: running,
            _folder: folder,
        }
    }

    /// First it runs the job that a server runs each second.
    fn on_server<T>(&self, work: impl FnOnce(&mut Transaction, &Site) -> Result<T>) -> Result<T> {
        for _expiry_and_then_deletion in 0..2 {
            self.server.write_blocking(|db| transitions::catch_up_all(db, &self.site)).unwrap();
        }
        self.server.write_blocking(|db| work(db, &self.site))
    }

    fn propose(&mut self, random: &mut Rng, session: usize, calls: u8) {
        let call = random.u8(..calls);
        let form = ["network", "command", "push", "tool"][usize::from(call % 4)];
        let reviewers = ["one", "two"].map(|name| json!({"name": name, "proofs": [{"user": name}]}));
        let metadata: ProposalMetadata = serde_json::from_value(json!({
            "session": session.to_string(), "requester": "owner", "workspace": random.choice(["/a", "/b"]), "form": form,
            "origin": ledger::Origin::default(), "rules": [], "why": "", "effect": "", "delivery": {},
            "action": {
                "verb": "deploy", "kind": "host", "resource": (call % 3).to_string(), "environment": "test",
                "reversible": true, "own": false, "tier": 2,
            },
            "authority": {"name": "test", "reviewers": reviewers, "approvals": 2},
            "call": format!("{call:064}{}", random.u8(..2)), "idempotency": ["key", ""],
            "approved_for": span(random), "keep_for": span(random),
        }))
        .unwrap();
        let pending_for = span(random);
        let local = self.local.propose(metadata.clone(), &Payload::default(), pending_for);
        let id = match &local {
            Ok(Proposed::New(new)) => format!("{}{PADDING}", new.id),
            _ => format!("p-{:016x}", random.u64(..)),
        };
        let submission = Submission {
            id,
            project: "team".into(),
            metadata: json!(metadata),
            head: json!(Payload::default()).to_string(),
            body: String::new(),
            pending_seconds: pending_for.as_secs(),
        };
        match (local, self.on_server(|db, site| transitions::submit(db, site, &caller("owner"), submission))) {
            (Ok(Proposed::New(new)), Ok((_, is_new))) => {
                assert!(is_new);
                self.ids.push(new.id);
            }
            (Ok(Proposed::Known(known)), Ok((stored, _))) => {
                assert_eq!((known.id + PADDING, known.attempts), (stored.proposal.id, stored.proposal.attempts));
            }
            (local, server) => self.assert_alike(local.map(drop), server.map(drop), false),
        }
    }

    fn rule(&mut self, random: &mut Rng, proposal: &Proposal) {
        let name = random.choice(["one", "two", "one", "two", "one", "two", "owner", "other"]).unwrap();
        let approves = random.u8(..6) > 0;
        let comment = random.choice([None, Some(" "), Some("why")]).flatten().map(str::to_owned);
        let typed = [str::to_owned, str::to_uppercase, |_: &str| "another".into()][random.usize(..9) / 4];
        let ruling = Ruling {
            approves,
            reviewer: String::new(),
            authority: String::new(),
            proof: Proof::User(name.into()),
            digest: typed(&proposal.digest),
            signature: None,
            comment: comment.clone(),
            reading_ms: 0,
        };
        let local = self.local.rule(&proposal.id, ruling).map(drop);
        let server = self.on_server(|db, site| {
            let id = proposal.id.clone() + PADDING;
            let digest = typed(&proposals::get(db, &caller(name), &id)?.proposal.digest);
            let request =
                RulingRequest { nonce: random.u64(..).to_string(), approves, digest, comment, reading_ms: None };
            transitions::rule(db, site, &caller(name), &id, request).map(drop)
        });
        self.assert_alike(local, server, false);
    }

    fn advance(&mut self, random: &mut Rng, proposal: &Proposal) {
        let from = match random.u8(..8) {
            0 => random.choice(STATES).unwrap(),
            1 => Executing,
            _ => proposal.state,
        };
        let to = match from {
            Pending if random.u8(..8) > 0 => Pending,
            Approved if random.u8(..8) > 0 => Executing,
            _ => random.choice(STATES).unwrap(),
        };
        let executor = random.choice(["running", "running", "crashed"]).unwrap();
        let note = random.choice([None, Some(" "), Some("note")]).flatten().map(str::to_owned);
        let corrects = random.choice(self.ids.iter().rev().take(3)).filter(|_| random.bool());
        let statement =
            |padding| Some(Statement { corrects: corrects.map(|id| id.clone() + padding), ..Statement::default() });
        let request = StepRequest {
            nonce: random.u64(..).to_string(),
            from,
            to,
            note: note.clone(),
            executor: Some(executor.into()),
            executing_seconds: Some(if executor == "running" { LONG.as_secs() } else { 0 }),
            unverified: statement(PADDING),
        };
        let step = Step { note, executor: Some(executor.into()), unverified: statement(""), ..Step::to(to) };
        let local = self.local.advance(&proposal.id, from, step);
        let sender = caller(if from == Unknown { "one" } else { "owner" });
        let id = proposal.id.clone() + PADDING;
        let server = self.on_server(|db, site| transitions::advance(db, site, &sender, &id, request).map(drop));
        // The server asks first whether the sender has claimed it.
        self.assert_alike(local, server, from == Executing);
    }

    fn alter_payload(&self, id: &str) {
        let local = rusqlite::Connection::open(&self.ledger.proposals).unwrap();
        local.execute("UPDATE payloads SET body = x'00' WHERE proposal = ?1", [id]).unwrap();
        let alter = r#"UPDATE payloads SET parcel = replace(parcel, '"body":""', '"body":"00"') WHERE proposal = $1"#;
        self.on_server(|db, _| db.run(alter, &[format!("{id}{PADDING}").into()])).unwrap();
    }

    fn assert_alike(&mut self, local: Result<(), StoreError>, server: Result<()>, may_be_forbidden: bool) {
        match (local, server) {
            (Ok(()), Ok(())) | (Err(StoreError::Unauthorized(_)), Err(ServerError::Forbidden(_))) => {}
            (Err(StoreError::Transition(_)), Err(ServerError::Forbidden(_))) if may_be_forbidden => {}
            (
                Err(StoreError::Transition(local)),
                Err(ServerError::StateConflict(StateConflict::Transition(server))),
            ) => {
                assert_eq!(variant(&local), variant(&server));
                self.seen.insert(variant(&local));
            }
            answers => panic!("{answers:?}"),
        }
    }

    fn compare(&mut self, id: &str) -> Proposal {
        let server = self.on_server(|db, _| {
            let owner = caller("owner");
            let stored = proposals::get(db, &owner, &format!("{id}{PADDING}"))?;
            let precedents: Vec<_> =
                proposals::precedents(db, &owner, &stored)?.into_iter().map(|one| one.proposal).collect();
            let query = ProposalQuery { corrects: Some(stored.proposal.id.clone()), ..ProposalQuery::default() };
            let named = proposals::search(db, &owner, &query)?.items.into_iter().map(|one| one.proposal);
            let corrections: Vec<_> = named.filter(|later| machine::corrects(later, &stored.proposal)).collect();
            let is_intact =
                proposals::payload(db, &stored)?.map(|payload| payload.payload_of(&stored.proposal).is_ok());
            Ok(view(&stored.proposal, &precedents, &corrections, is_intact))
        });
        let proposal = self.local.get(id).unwrap();
        let precedents = self.local.precedents(&proposal).unwrap();
        let corrections = self.local.corrections(&proposal).unwrap();
        let is_intact = self.local.payload(&proposal).transpose().map(|payload| payload.is_ok());
        assert_eq!(view(&proposal, &precedents, &corrections, is_intact), server.unwrap());
        self.seen.insert(format!("{:?}", proposal.state));
        proposal
    }
}

#[test]
fn both_stores_answer_every_sequence_of_changes_alike() {
    let mut seen = BTreeSet::new();
    // The last game has so many calls, and proposes so often, that a workspace fills up.
    for (seed, calls, proposing, rounds) in [(1, 1, 20, 400), (2, 4, 15, 400), (3, 200, 80, 100)] {
        let random = &mut Rng::with_seed(seed);
        let mut stores = StorePair::new();
        for round in 0..rounds {
            if stores.ids.is_empty() || random.u8(..100) < proposing {
                // A rejection stands for a minute of its session, so no session lasts long.
                stores.propose(random, round / 20, calls);
                continue;
            }
            let id = random.choice(stores.ids.iter().rev().take(4)).unwrap().clone();
            let proposal = stores.compare(&id);
            match random.u8(..40) {
                0 => stores.alter_payload(&id),
                1..=28 if proposal.state == Pending => stores.rule(random, &proposal),
                1..=4 => stores.rule(random, &proposal),
                _ => stores.advance(random, &proposal),
            }
        }
        for id in stores.ids.clone() {
            stores.compare(&id);
        }
        seen.append(&mut stores.seen);
    }
    let refusals = "Illegal UnexpectedState NeedsRuling WrongDigest Altered ApprovedAlready InDoubt TooManyPending";
    for expected in STATES.map(|state| format!("{state:?}")).iter().map(String::as_str).chain(refusals.split(' ')) {
        assert!(seen.contains(expected), "no sequence reached {expected}");
    }
}
