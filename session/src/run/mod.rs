//! Runs one command in a sandbox, from the command line's request to the signed log. [`run`] lists the steps.

pub mod advice;
mod denials;
mod journal;
mod published;
mod setup;
mod start;
mod syscall_handler;
mod teardown;

use std::ffi::OsString;
use std::sync::Arc;

use anyhow::Result;
use broker::{GateHandle, Notice};
use profiles::{Flags, Loaded};
use runtime::{Console, ExitReason, Limit};
use tracing::debug;

pub use self::denials::{Denials, FileRefusal};
use self::setup::Setup;
use self::start::Started;
use crate::backends::Mode;
use crate::brokering::BrokerKeys;
use crate::context::Context;
use crate::control::Registry;
use crate::live::{Background, Owner};
use crate::output;

/// The exit status when Stockade itself failed, or was given something that it cannot use.
pub const FAILED: u8 = 125;

const NO_COMMAND: &str = "there is no command to run\nGive one after --, as in `stockade run -- make test`. With --detach or --name, a session needs none.";

pub struct SessionRequest {
    pub profiles: Vec<String>,
    pub flags: Flags,
    pub mode: Mode,
    pub command: Vec<OsString>,
    /// Note every path that the command reads, too.
    pub learns: bool,
    pub is_staged: bool,
    /// It is `doctor`'s, and runs only Stockade's own probe. So no profile of the user's or the company's applies.
    pub is_trial: bool,
    pub live: LiveOptions,
}

#[derive(Default)]
pub struct LiveOptions {
    pub name: Option<String>,
    pub owner: Option<Arc<Owner>>,
    /// This process has been detached.
    pub background: Option<Arc<Background>>,
    /// With no command given, the session has none, and lasts until it is stopped.
    pub may_be_idle: bool,
}

impl SessionRequest {
    pub fn is_idle(&self) -> bool {
        self.command.is_empty() && self.live.may_be_idle && !self.mode.has_entrypoint()
    }
}

impl LiveOptions {
    fn console(&self) -> Option<Arc<Console>> {
        self.background.as_ref()?.console.clone()
    }
}

/// A session that has ended, and all that may explain its status.
pub struct SessionReport {
    pub status: u8,
    pub id: String,
    pub context: Arc<Context>,
    pub loaded: Arc<Loaded>,
    pub notices: Vec<Notice>,
    pub denials: Denials,
    pub reached: Vec<Limit>,
    pub interrupted: bool,
}

/// `on_start` is called just before the command is.
pub fn run(request: &SessionRequest, on_start: impl FnOnce(GateHandle, &Loaded)) -> Result<SessionReport> {
    let forked = request.mode.fork_init()?;
    debug!("forked init");
    let setup = Setup::load(request)?;
    let keys = BrokerKeys::load(&setup.context, &setup.loaded, &setup.actor)?;
    debug!("loaded the keys");
    let (mut plan, fittings) = setup.plan(&keys)?;
    debug!("made the plan");
    let Some(sandbox) = setup.backend.launch(forked, &mut plan.walls, &setup.actor.session)? else {
        // Nothing has run, and nothing is on the record.
        drop(setup);
        return run(request, on_start);
    };
    let Started { sandbox, prompts, handler, control, session } =
        start::start(&setup, keys, (plan, fittings), sandbox)?;

    on_start(session.broker.gate(), &setup.loaded);
    if setup.loaded.profile.policy.audit {
        output::say(
            "note: this session is in audit mode. Most of what the rules would refuse or ask about passes, and is logged",
        );
    }
    output::say_through(sandbox.notes());
    debug!("starting the command");
    let mut outcome = sandbox.run(handler.clone(), prompts, || announce(&setup));
    debug!("every process has ended");

    let stop_reason = control.begin_ending(outcome.exit_reason.as_ref().ok().copied());
    if control.is_stopped_by_server() && matches!(outcome.exit_reason, Ok(ExitReason::Exceeded(Limit::Grace))) {
        // The profile's `grace` played no part.
        outcome.exit_reason = Ok(ExitReason::Signalled(nix::libc::SIGKILL));
    }
    // A last question would keep the end waiting for a person who is not there.
    outcome
        .screen
        .take_if(|_| stop_reason.is_some() || request.live.console().is_some_and(|console| !console.is_attached()));
    let report = teardown::finish(setup, session, outcome, stop_reason, &handler);
    control.end(report.as_ref().map_or(FAILED, |report| report.status));
    report
}

/// The command has started.
fn announce(Setup { request, context, actor, .. }: &Setup<'_>) {
    let registry = Registry::of(&context.state);
    if let Some(background) = &request.live.background {
        background.ready(
            &context.state.ledger().session(&actor.session),
            registry.json_of(&actor.session).unwrap_or_default(),
        );
    } else if request.is_idle() {
        let name = request.live.name.as_deref().unwrap_or(&actor.session);
        output::say(&format!(
            "the session is ready, with no command\nUse it with `stockade exec {name} -- COMMAND`. Ctrl-C ends it."
        ));
    }
}
