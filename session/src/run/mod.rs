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

use anyhow::{Result, ensure};
use broker::{GateHandle, Notice};
use profiles::{Flags, Loaded};
use runtime::Limit;
use tracing::debug;

pub use self::denials::{Denials, FileRefusal};
use self::setup::Setup;
use self::start::Started;
use self::syscall_handler::SyscallHandler;
use crate::backends::Mode;
use crate::brokering::BrokerKeys;
use crate::context::Context;

/// The exit status when Stockade itself failed, or was given something that it cannot use.
pub const FAILED: u8 = 125;

const NO_COMMAND: &str = "there is no command to run\nGive one after --, as in `stockade run -- make test`.";

pub struct SessionRequest {
    pub profiles: Vec<String>,
    pub flags: Flags,
    pub mode: Mode,
    pub command: Vec<OsString>,
    /// Note every path that the command reads, too.
    pub learns: bool,
    pub is_staged: bool,
}

/// A session that has ended, and all that may explain its status.
pub struct SessionReport {
    pub status: u8,
    pub id: String,
    pub context: Context,
    pub loaded: Loaded,
    pub notices: Vec<Notice>,
    pub denials: Denials,
    pub reached: Vec<Limit>,
    pub interrupted: bool,
}

/// `on_start` is called just before the command is.
pub fn run(request: &SessionRequest, on_start: impl FnOnce(GateHandle, &Loaded)) -> Result<SessionReport> {
    ensure!(!request.command.is_empty() || !request.mode.needs_a_command(), NO_COMMAND);
    let forked = request.mode.fork_init()?;
    debug!("forked init");
    let setup = Setup::load(request)?;
    let keys = BrokerKeys::load(&setup.context, &setup.loaded, &setup.actor)?;
    debug!("loaded the keys");
    let mut plan = setup.plan(&keys)?;
    debug!("made the plan");
    let Some(sandbox) = setup.backend.launch(forked, &mut plan.walls, &setup.actor.session)? else {
        // Nothing has run, and nothing is on the record.
        drop(setup);
        return run(request, on_start);
    };
    let Started { sandbox, prompts, session } = start::start(&setup, keys, plan, sandbox)?;

    let handler = SyscallHandler::new(&setup, &session.broker, Arc::clone(&session.guard), &session.plan.walls);
    on_start(session.broker.gate(), &setup.loaded);
    debug!("starting the command");
    let outcome = sandbox.run(handler.clone(), prompts);
    debug!("every process has ended");

    teardown::finish(setup, session, outcome, &handler)
}
