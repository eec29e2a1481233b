//! Asks about held calls at the session's own terminal, one at a time.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Instant;

use anyhow::Result;
use broker::Hold;
use ledger::{Ledger, ProposalState};
use policy::Proof;
use runtime::{Answer, Asker, Question};

use super::sheet::Sheet;
use crate::output::say;

pub struct Prompter {
    queue: Sender<(String, Hold)>,
    /// Its thread starts with the first question.
    idle: Mutex<Option<Worker>>,
}

struct Worker {
    queue: Receiver<(String, Hold)>,
    asker: Asker,
    ledger: Ledger,
    user: String,
}

impl Prompter {
    pub fn new(asker: Asker, ledger: Ledger, user: String) -> Self {
        let (sender, queue) = mpsc::channel();
        Self { queue: sender, idle: Mutex::new(Some(Worker { queue, asker, ledger, user })) }
    }

    /// If this fails the call is still held, and `stockade review` still lists it.
    pub fn add(&self, id: &str, hold: Hold) {
        let _ = self.queue.send((id.to_owned(), hold));
        if let Some(worker) = self.idle.lock().ok().and_then(|mut idle| idle.take()) {
            let _ = std::thread::Builder::new().name("prompt".into()).spawn(|| worker.run());
        }
    }
}

impl Worker {
    fn run(mut self) {
        let mut settled = HashSet::new();
        while let Ok((id, hold)) = self.queue.recv() {
            if !settled.contains(&id) && hold.lasts() {
                self.ask(&id, &hold).unwrap_or_else(|error| say(&format!("{error:#}")));
                // If its client gave up first, the user has had no say, and a retry asks again.
                settled.extend(hold.lasts().then_some(id));
            }
        }
    }

    fn ask(&mut self, id: &str, hold: &Hold) -> Result<()> {
        let mut store = self.ledger.open_proposals()?;
        let (proposal, proof) = (store.get(id)?, Proof::User(self.user.clone()));
        if proposal.state != ProposalState::Pending {
            return Ok(());
        }
        // The session cannot know it, so neither a look-alike prompt nor a key pressed in advance approves.
        let code = (10_000 + RandomState::new().hash_one(id) % 90_000).to_string();
        let (prompt, choices) = match proposal.facts.authority.admit(&proof) {
            Ok(_) => (
                format!("Type {code} to approve or no, then Enter. Esc: later, with `stockade review`."),
                vec!["no".into(), code],
            ),
            Err(_) => (
                "Another reviewer decides, with `stockade review`. Type no to reject. Esc: go on.".into(),
                vec!["no".into()],
            ),
        };
        let (lines, shown) = (Sheet::of(&mut store, proposal.clone(), false)?.lines(), Instant::now());
        let stands = || hold.lasts() && store.get(id).is_ok_and(|now| now.state == ProposalState::Pending);
        match self.asker.ask(Question { lines, prompt, choices }, stands) {
            Answer::Chose(choice) => {
                drop(store.rule(id, super::ruling(&proposal, choice == 1, proof, shown.elapsed()))?)
            }
            Answer::NotAsked => say(&format!(
                "{} is held as {id}\nDecide it in another terminal, with `stockade review`.",
                proposal.title()
            )),
            Answer::Dismissed => {}
        }
        Ok(())
    }
}
