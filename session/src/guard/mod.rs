//! What the watch asks: may this command run, and may this file change? It holds against mistakes, not hostile code.

mod applies;
mod branch;
mod callers;
mod commands;
mod files;
mod git_configs;
mod journaling;
mod named_files;
mod pushers;
mod secrets;
mod worktrees;
mod wrappers;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use broker::{Authorizer, Permit, Requester, Staleness};
use ipc::{Presence, Refusal};
use ledger::{Payload, Proposal};
use net::lock;
use profiles::{CommandRule, Loaded, Patterns, Repository};
use runtime::{
    Access, Built, CallingProcess, Content, Isolation, Mount, Overmount, Owner, Prober, SyscallVerdict, Treatment,
    Walls,
};
use workspace::{Classes, Journal, SharedJournal};

pub use self::branch::Branches;
pub use self::callers::ContainerProcess;
pub use self::commands::{by_the_profile, overriding_script};
pub use self::files::barred;
pub use self::journaling::checkpoint_message;
use crate::context::Context;
use crate::output::framed;
use crate::plan::{Plan, treatment_of};

pub struct Guard {
    authorizer: Arc<Authorizer>,
    prober: Arc<Prober>,
    pub shared_journal: Arc<SharedJournal>,
    /// From a path of the workspace to one outside it.
    moves_out: Mutex<BTreeMap<PathBuf, PathBuf>>,
    temporary_worktrees: Mutex<HashSet<PathBuf>>,
    pub branches: Branches,
    pub git_configs: Mutex<git_configs::GitConfigs>,
    pub pushers: Arc<pushers::Pushers>,
    /// Every remote is on a host that the gate inspects, so the watch need not look at a push.
    gate_sees_pushes: AtomicBool,
    classes: Classes,
    pub has_committed: AtomicBool,
    /// Real.
    home: PathBuf,
    /// The write grants.
    writable: Mutex<Vec<PathBuf>>,
    /// Sorted.
    covers: Mutex<Vec<Overmount>>,
    /// The walls since the last change of the session's grants, until they are taken.
    new_walls: Mutex<Option<Walls>>,
    /// The sealed paths with nothing at them yet, in the grants that came after the start.
    later_seals: Mutex<Vec<PathBuf>>,
    /// No mount stands behind them, so the guard itself gives the refusal, with its reason.
    holds_covers_alone: bool,
    /// The masked files that a reviewer may show.
    askable_secrets: Vec<PathBuf>,
    rules: Vec<CommandRule>,
    generated: Patterns,
    scratch: Patterns,
    /// The workspace is not touched, so nothing is saved, and the rules wait for `apply`.
    is_staged: bool,
    answers: Mutex<wrappers::RecentRulings>,
    /// The masked files whose refusal is in the log.
    named_secrets: Mutex<HashSet<PathBuf>>,
}

impl Guard {
    pub fn authorizer(&self) -> &Authorizer {
        &self.authorizer
    }

    pub fn new(
        authorizer: Arc<Authorizer>,
        sandbox: &Built,
        journal: Journal,
        plan: &Plan,
        context: &Context,
        loaded: &Loaded,
    ) -> Self {
        Self {
            authorizer,
            pushers: pushers::Pushers::new(Arc::clone(&sandbox.prober), &plan.command).into(),
            gate_sees_pushes: gate_sees_pushes(context, loaded).into(),
            prober: Arc::clone(&sandbox.prober),
            git_configs: git_configs::GitConfigs::new(Arc::clone(&sandbox.copies), plan, &context.workspace.root)
                .into(),
            classes: Classes::of(&journal.header, &journal.scope),
            shared_journal: SharedJournal::new(journal),
            moves_out: Mutex::default(),
            temporary_worktrees: Mutex::default(),
            branches: Branches::new(&context.workspace, &loaded.profile.git),
            has_committed: false.into(),
            home: context.home.clone(),
            writable: write_grants(&plan.walls).into(),
            covers: plan.protection.overmounts.clone().into(),
            new_walls: Mutex::default(),
            later_seals: Mutex::default(),
            holds_covers_alone: plan.walls.isolation == Isolation::Landlock,
            askable_secrets: plan.askable_secrets.clone(),
            rules: loaded.profile.commands.clone(),
            generated: loaded.profile.files.generated.clone(),
            scratch: loaded.profile.files.scratch.clone(),
            is_staged: plan.walls.stage.is_some(),
            answers: Mutex::default(),
            named_secrets: Mutex::default(),
        }
    }

    /// Call it before the session gains hosts: the gate cannot see a push through a tunnel. It never judges less.
    pub fn expect_hosts(&self, context: &Context, loaded: &Loaded) {
        if loaded.profile.hosts.iter().any(|(_, host)| !host.inspect) && !gate_sees_pushes(context, loaded) {
            self.gate_sees_pushes.store(false, Ordering::SeqCst);
        }
    }

    pub fn journal(&self) -> MutexGuard<'_, Journal> {
        self.shared_journal.lock()
    }

    /// The session's paths have changed. `walls` has them by the host's names.
    pub fn set_walls(&self, walls: Walls) {
        lock(&self.covers).clone_from(&walls.overmounts);
        *lock(&self.writable) = write_grants(&walls);
        *lock(&self.new_walls) = Some(walls);
    }

    /// The session is about to be able to make these sealed paths. The watch refuses that, and the sweep looks for them.
    pub fn expect_absent(&self, seals: Vec<PathBuf>) -> Result<(), workspace::Error> {
        self.journal().expect_absent(&seals)?;
        lock(&self.later_seals).extend(seals);
        Ok(())
    }

    /// For whoever explains the walls' refusals.
    pub fn take_new_walls(&self) -> Option<Walls> {
        lock(&self.new_walls).take()
    }

    /// Whether the session gets no more than a stand-in for the host's `path`.
    pub fn hides(&self, path: &Path) -> bool {
        matches!(self.cover(path), Some(Treatment::Mask | Treatment::Copy(_)))
    }

    /// Whether the session could write the host's own file at `path`.
    fn writes_through(&self, path: &Path) -> bool {
        lock(&self.writable).iter().any(|grant| path.starts_with(grant))
    }

    /// A copy comes without its content.
    fn cover(&self, path: &Path) -> Option<Treatment> {
        treatment_of(&lock(&self.covers), path).map(|treatment| match treatment {
            Treatment::Copy(_) => Treatment::Copy(Vec::new()),
            other => other.clone(),
        })
    }
}

fn write_grants(walls: &Walls) -> Vec<PathBuf> {
    let is_one =
        |mount: &&Mount| matches!(mount.content, Content::Host { access: Access::Write, owner: Owner::User, .. });
    walls.mounts.iter().filter(is_one).map(|mount| mount.at.clone()).collect()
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
