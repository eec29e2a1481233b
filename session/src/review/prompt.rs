//! Asks about held calls at the session's own terminal, one at a time.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Instant;

use anyhow::Result;
use broker::{Hold, StoreBackend};
use ledger::{Proposal, ProposalState};
use policy::Proof;
use runtime::{Prompt, PromptReply, PromptSender};

use crate::output::say;
use views::sheet::Sheet;

pub struct Prompter {
    queue: Sender<(Proposal, Hold)>,
    /// Its thread starts with the first question.
    idle: Mutex<Option<Worker>>,
}

struct Worker {
    queue: Receiver<(Proposal, Hold)>,
    asker: PromptSender,
    backend: StoreBackend,
    user: String,
}

impl Prompter {
    pub fn new(asker: PromptSender, backend: StoreBackend, user: String) -> Self {
        let (sender, queue) = mpsc::channel();
        Self { queue: sender, idle: Mutex::new(Some(Worker { queue, asker, backend, user })) }
    }

    /// If this fails the call is still held, and `stockade review` still lists it.
    pub fn add(&self, proposal: &Proposal, hold: Hold) {
        let _ = self.queue.send((proposal.clone(), hold));
        if let Some(worker) = self.idle.lock().ok().and_then(|mut idle| idle.take()) {
            let _ = std::thread::Builder::new().name("prompt".into()).spawn(|| worker.run());
        }
    }
}

impl Worker {
    fn run(mut self) {
        let mut settled = HashSet::new();
        while let Ok((proposal, hold)) = self.queue.recv() {
            let (title, Proposal { id, team, .. }) = (proposal.title(), proposal);
            if !settled.contains(&id) && hold.lasts() {
                match ask(
                    &self.backend,
                    &self.user,
                    &id,
                    || hold.lasts(),
                    |question, stands| self.asker.ask(question, stands),
                ) {
                    Ok(Some(PromptReply::NotAsked)) => {
                        let way = team.map_or("in another terminal, with `stockade review`.".into(), |team| {
                            format!("at {}", team.link)
                        });
                        say(&format!("{title} is held as {id}\nDecide it {way}"))
                    }
                    Ok(_) => {}
                    Err(error) => say(&format!("{error:#}")),
                }
                // If its client gave up first, the user has had no say, and a retry asks again.
                settled.extend(hold.lasts().then_some(id));
            }
        }
    }
}

/// `put` shows a question for as long as it stands, which is at most while this `lasts`.
pub fn ask(
    backend: &StoreBackend,
    user: &str,
    id: &str,
    lasts: impl Fn() -> bool,
    put: impl FnOnce(Prompt, &mut dyn FnMut() -> bool) -> PromptReply,
) -> Result<Option<PromptReply>> {
    let mut store = backend.open()?;
    let (proposal, proof) = (store.get(id)?, Proof::User(user.to_owned()));
    if proposal.state != ProposalState::Pending {
        return Ok(None);
    }
    // The session cannot know it, so neither a look-alike prompt nor a key pressed in advance approves.
    let code = (10_000 + RandomState::new().hash_one(id) % 90_000).to_string();
    let may_decide = proposal
        .team
        .as_ref()
        .map_or_else(|| proposal.metadata.authority.admit(&proof).is_ok(), |team| team.may_decide);
    let (input_line, choices) = match may_decide {
        true => (
            format!("Type {code} to approve or no, then Enter. Esc: later, with `stockade review`."),
            vec!["no".into(), code],
        ),
        false => (
            "Another reviewer decides, with `stockade review`. Type no to reject. Esc: go on.".into(),
            vec!["no".into()],
        ),
    };
    let (lines, shown) = (Sheet::of(&mut store, proposal.clone(), false)?.lines(), Instant::now());
    let mut has_news = store.watch(&proposal);
    let mut stands = || lasts() && (!has_news() || store.get(id).is_ok_and(|now| now.state == ProposalState::Pending));
    let answer = put(Prompt { lines, input_line, choices }, &mut stands);
    if let PromptReply::Chose(choice) = answer {
        store.rule(id, super::ruling(&proposal, choice == 1, proof, shown.elapsed()))?;
    }
    Ok(Some(answer))
}
