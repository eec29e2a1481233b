//! What the watch asks: may this command run, and may this file change? It holds against mistakes, not hostile code.

mod branch;
mod commands;
mod files;
mod pushers;
mod secrets;
mod wrappers;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use broker::{Authorizer, Permit, Requester, Staleness};
use ipc::{Presence, Refusal};
use ledger::{Payload, Proposal};
use profiles::{CommandRule, Loaded, Patterns, Repository};
use runtime::{CallingProcess, Isolation, Overmount, Prober, SyscallVerdict, Treatment};
use workspace::{Classes, Journal};

pub use self::branch::Branches;
pub use self::commands::{by_the_profile, overriding_script};
pub use self::files::barred;
use crate::context::Context;
use crate::output::framed;
use crate::plan::{Plan, treatment_of};

pub struct Guard {
    authorizer: Arc<Authorizer>,
    prober: Arc<Prober>,
    journal: Mutex<Journal>,
    pub branches: Branches,
    pub pushers: Arc<pushers::Pushers>,
    /// Every remote is on a host that the gate inspects, so the watch need not look at a push.
    gate_sees_pushes: bool,
    classes: Classes,
    covers: Vec<Overmount>,
    /// No mount stands behind them.
    holds_covers_alone: bool,
    /// The masked files that a reviewer may show.
    askable_secrets: Vec<PathBuf>,
    rules: Vec<CommandRule>,
    generated: Patterns,
    /// The workspace is not touched, so nothing is saved, and the rules wait for `apply`.
    is_staged: bool,
    answers: Mutex<wrappers::RecentRulings>,
    /// The masked files whose refusal is in the log.
    named_secrets: Mutex<HashSet<PathBuf>>,
}

impl Guard {
    pub fn new(
        authorizer: Arc<Authorizer>,
        prober: Arc<Prober>,
        journal: Journal,
        plan: &Plan,
        context: &Context,
        loaded: &Loaded,
    ) -> Self {
        Self {
            authorizer,
            pushers: pushers::Pushers::new(Arc::clone(&prober), &plan.command).into(),
            gate_sees_pushes: gate_sees_pushes(context, loaded),
            prober,
            classes: Classes::of(&journal.header, &journal.scope),
            journal: Mutex::new(journal),
            branches: Branches::new(&context.workspace, &loaded.profile.git),
            covers: plan.protection.overmounts.clone(),
            holds_covers_alone: plan.walls.isolation == Isolation::Landlock,
            askable_secrets: plan.askable_secrets.clone(),
            rules: loaded.profile.commands.clone(),
            generated: loaded.profile.files.generated.clone(),
            is_staged: plan.walls.stage.is_some(),
            answers: Mutex::default(),
            named_secrets: Mutex::default(),
        }
    }

    pub fn journal(&self) -> MutexGuard<'_, Journal> {
        lock(&self.journal)
    }

    fn cover(&self, path: &Path) -> Option<&Treatment> {
        treatment_of(&self.covers, path)
    }
}

fn gate_sees_pushes(context: &Context, Loaded { profile, .. }: &Loaded) -> bool {
    let is_tunnelled = |remote: Repository| {
        profile
            .hosts
            .iter()
            .any(|(pattern, host)| !host.inspect && remote.host.as_str().ends_with(pattern.name.as_str()))
    };
    profile.has_network()
        && context.workspace.remote_urls().iter().all(|url| url.parse().is_ok_and(|remote| !is_tunnelled(remote)))
}

/// A process that waits in a system call for a reviewer.
struct WaitingCall<'a> {
    caller: &'a CallingProcess,
    /// Looks again at what the call would destroy, since the wait may have been long.
    state_digest: &'a dyn Fn() -> Option<String>,
}

impl Requester for WaitingCall<'_> {
    fn presence(&self) -> Presence {
        if self.caller.is_waiting() { Presence::Waiting } else { Presence::Gone }
    }

    fn check_state(&self, proposal: &Proposal, _: &Payload) -> Result<(), Staleness> {
        ((self.state_digest)() == proposal.metadata.state_digest).then_some(()).ok_or(Staleness::LocalState)
    }
}

/// What the held system call is told.
fn verdict(authorized: Result<Permit, Refusal>) -> SyscallVerdict {
    match authorized {
        Ok(permit) => {
            permit.let_through();
            SyscallVerdict::Allow
        }
        Err(refusal) => SyscallVerdict::Refuse(Some(framed(&refusal.brief()))),
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
