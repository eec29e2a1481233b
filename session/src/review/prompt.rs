//! Asks about held calls at the session's own terminal, one at a time.

use std::collections::{BTreeMap, HashSet};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Instant;

use anyhow::Result;
use broker::{Hold, StoreBackend};
use ledger::{Proposal, ProposalState};
use policy::Proof;
use profiles::HostPattern;
use runtime::{Attendance, Prompt, PromptReply, PromptSender};

use super::host_prompt::{self, HostGranter};
use crate::output::{say, say_here};
use views::sheet::Sheet;

pub struct Prompter {
    queue: Sender<(Proposal, Hold)>,
    /// Its thread starts with the first question.
    idle: Mutex<Option<Worker>>,
    pub attendance: Attendance,
    granter: Arc<OnceLock<Weak<dyn HostGranter>>>,
}

struct Worker {
    queue: Receiver<(Proposal, Hold)>,
    asker: PromptSender,
    backend: StoreBackend,
    user: String,
    granter: Arc<OnceLock<Weak<dyn HostGranter>>>,
}

impl Prompter {
    pub fn new(asker: PromptSender, backend: StoreBackend, user: String) -> Self {
        let (sender, queue) = mpsc::channel();
        let granter = Arc::<OnceLock<_>>::default();
        let attendance = asker.attendance.clone();
        let worker = Worker { queue, asker, backend, user, granter: Arc::clone(&granter) };
        Self { queue: sender, idle: Mutex::new(Some(worker)), attendance, granter }
    }

    pub fn offer_grants(&self, granter: Weak<dyn HostGranter>) {
        self.granter.get_or_init(|| granter);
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
        // Calls that wait for one host share its question, also when that has been put off.
        let mut put_off: BTreeMap<HostPattern, Hold> = BTreeMap::new();
        while let Ok((proposal, hold)) = self.queue.recv() {
            put_off.retain(|_, hold| hold.lasts());
            let host = hold.host.as_ref().map(|question| question.grant.pattern.clone());
            if settled.contains(&proposal.id)
                || !hold.lasts()
                || host.as_ref().is_some_and(|host| put_off.contains_key(host))
            {
                continue;
            }
            let reply = self.ask(&proposal, &hold).unwrap_or_else(|error| {
                say(&format!("{error:#}"));
                None
            });
            if reply == Some(PromptReply::NotAsked) {
                say_here(&where_to_decide(&proposal, &hold));
            }
            // If its client gave up first, the user has had no say, and a retry asks again.
            settled.extend(hold.lasts().then_some(proposal.id));
            if let (Some(host), Some(PromptReply::Dismissed | PromptReply::NotAsked)) = (host, reply) {
                put_off.insert(host, hold);
            }
        }
    }

    fn ask(&mut self, proposal: &Proposal, hold: &Hold) -> Result<Option<PromptReply>> {
        let Self { asker, backend, user, granter, .. } = self;
        let put = |question, stands: &mut dyn FnMut() -> bool| asker.ask(question, stands);
        match hold.host.as_ref().zip(granter.get()).filter(|_| super::may_decide(proposal, user)) {
            Some((question, granter)) => {
                host_prompt::ask(backend, user, &proposal.id, question, granter, || hold.lasts(), put)
            }
            None => ask(backend, user, &proposal.id, || hold.lasts(), put),
        }
    }
}

/// Calls that wait for one host get the same text.
pub fn where_to_decide(proposal: &Proposal, hold: &Hold) -> String {
    let way = match &proposal.team {
        Some(team) => format!("at {}", team.link),
        None => "in another terminal, with `stockade review`.".into(),
    };
    match hold.host.as_ref().map(|question| &question.grant) {
        Some(grant) => format!(
            "a request to {} is held, since that host is not listed\nRun `stockade allow --host {}`, or decide it {way}",
            grant.pattern,
            grant.quoted()
        ),
        None => format!("{} is held as {}\nDecide it {way}", proposal.title(), proposal.id),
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
    let [code] = super::codes();
    let (input_line, choices) = match super::may_decide(&proposal, user) {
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
