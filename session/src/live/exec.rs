//! The calls `exec` and `signal`: a further command behind the session's walls.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ledger::{Event, LogPosition, Record};
use net::lock;
use nix::sys::signal::Signal;
use policy::Verdict;
use profiles::ResourceKind;
use runtime::{CommandSpec, ExitReason, Launcher, Limit, RunningCommand, Task, WindowSize};
use serde_json::{Value, json};

use super::relay::{CommandStreams, Leftovers, StreamRelay};
use super::state::{ControlledSession, FailedCommand, SlotKind};
use crate::control::{CommandResult, Connection, ControlError, ErrorCode, ExecRequest, FromSession};
use crate::lifecycle::{OUT_OF_TIME, not_started};
use crate::plan::Environment;

const MAX_REFUSALS_TOLD: usize = 3;
/// How much of the log is searched for them.
const MAX_RECORDS_SEARCHED: usize = 20_000;

pub fn run(
    session: &Arc<ControlledSession>,
    connection: &mut Connection,
    request: ExecRequest,
    recorded: LogPosition,
    leftovers: &mut Leftovers,
) -> Result<Value, ControlError> {
    session.require_running()?;
    let _slot = session.take_slot(SlotKind::Command)?;
    let spec = command_spec(session, &request)?;
    let program = spec.program.clone();
    let start = Instant::now();
    let deadline = request.timeout_ms.and_then(|limit| start.checked_add(Duration::from_millis(limit)));
    let launcher = &session.handles.launcher;
    let listener = session.handles.hold_listeners.add(recorded.seq)?;
    let (command, streams) = match request.terminal {
        Some(size) => start_in_terminal(launcher, Task::Run(spec), size.into())?,
        None => start_with_pipes(launcher, Task::Run(spec), request.merge_output)?,
    };

    let (number, command) = (recorded.seq, Arc::new(command));
    lock(&session.commands).insert(number, Arc::clone(&command));
    let started = connection.send(&FromSession::Started { command: number });
    let relay = started.and_then(|()| StreamRelay::new(connection, &command, streams, Some(&listener.notes)));
    let ended = relay.map_err(Into::into).and_then(|relay| relay.run(deadline, leftovers));
    lock(&session.commands).remove(&number);
    let working = session.take_slot(SlotKind::Result)?;

    // Whatever changes once the client has the result is someone else's work. The next change reports a failure.
    let _ = session.handles.journal.settle();
    let (reason, timed_out) = ended?;
    let may_be_limited = reason != ExitReason::Exited(0) || session.handles.has_time_limit;
    let reached = if may_be_limited { session.reached_limits() } else { Vec::new() };
    let (status, signal, note) = match reason {
        _ if reached.contains(&Limit::Time) => (OUT_OF_TIME, None, None),
        ExitReason::Signalled(signal) if timed_out => {
            (OUT_OF_TIME, Some(signal), Some("the command ran out of time, and was killed".into()))
        }
        ExitReason::Exited(code) => (code as u8, None, None),
        ExitReason::Signalled(signal) => (
            128 + signal as u8,
            Some(signal),
            (session.is_ending() && reached.is_empty()).then(|| "the session has ended".into()),
        ),
        ExitReason::NotStarted { errno } => {
            let (status, note) = not_started(&program, errno);
            (status, None, note)
        }
        ExitReason::Exceeded(_) => (OUT_OF_TIME, None, None),
    };
    let mut notes = Vec::from_iter(note);
    if status != 0 && !matches!(reason, ExitReason::NotStarted { .. }) {
        notes.extend(refusals_since(session, recorded));
        notes.extend((session.handles.explain_failure)(FailedCommand { status, started: start, reached }));
    }
    drop(working);
    for text in notes {
        connection.send(&FromSession::Note { text })?;
    }
    Ok(json!(CommandResult { status, signal, timed_out: timed_out && signal.is_some() }))
}

pub fn signal(session: &ControlledSession, command: u64, number: i32) -> Result<Value, ControlError> {
    Signal::try_from(number)
        .map_err(|_| ErrorCode::Invalid.because(format!("there is no signal {number}\nGive a number from 1 to 31.")))?;
    let found = lock(&session.commands).get(&command).cloned();
    let missing =
        || ErrorCode::NotFound.because(format!("no command {command} is running\nIt may have ended already."));
    found.ok_or_else(missing)?.signal(number);
    Ok(json!({}))
}

fn command_spec(session: &ControlledSession, request: &ExecRequest) -> Result<CommandSpec, ControlError> {
    let mut words = request.command.iter().map(|word| word.0.clone());
    let program = words.next().ok_or_else(|| {
        ErrorCode::Invalid.because("there is no command to run\nGive a program, and then its arguments.")
    })?;
    if let Some(name) = request.environment.keys().find(|name| name.is_empty() || name.contains(['=', '\0'])) {
        return Err(ErrorCode::Invalid.because(format!("{name:?} cannot be the name of a variable\nLeave out `=`.")));
    }
    let first = &session.handles.first_command;
    let directory =
        request.directory.as_ref().map_or_else(|| first.directory.clone(), |named| session.path_inside(named));
    let mut environment = Environment::from_iter(first.environment.iter().cloned());
    environment.extend(session.handles.grants.environment());
    environment.insert("PWD".into(), directory.clone().into());
    environment.extend(request.environment.iter().map(|(name, value)| (OsString::from(name), value.0.clone())));
    Ok(CommandSpec { program, arguments: words.collect(), environment: environment.into_iter().collect(), directory })
}

fn start_with_pipes(
    launcher: &Launcher,
    task: Task,
    merges: bool,
) -> Result<(RunningCommand, CommandStreams), ControlError> {
    let (its_input, input) = io::pipe()?;
    let (output, its_output) = io::pipe()?;
    let (errors, its_errors) = (!merges).then(io::pipe).transpose()?.unzip();
    let its_errors = its_errors.as_ref().unwrap_or(&its_output);
    let command = launcher.start(task, [its_input.as_fd(), its_output.as_fd(), its_errors.as_fd()], false)?;
    Ok((
        command,
        CommandStreams {
            input: Some(file(input)),
            outputs: [Some(file(output)), errors.map(file)],
            is_terminal: false,
        },
    ))
}

fn start_in_terminal(
    launcher: &Launcher,
    task: Task,
    size: WindowSize,
) -> Result<(RunningCommand, CommandStreams), ControlError> {
    let (master, device) = launcher.open_terminal()?;
    size.apply(master.as_fd());
    let command = launcher.start(task, [device.as_fd(); 3], true)?;
    Ok((command, CommandStreams { input: Some(master.try_clone()?), outputs: [Some(master), None], is_terminal: true }))
}

pub fn file(pipe: impl Into<OwnedFd>) -> File {
    pipe.into().into()
}

/// The gate's, which a client often hides behind an error of its own. The watch has told the command itself.
fn refusals_since(session: &ControlledSession, start: LogPosition) -> Vec<String> {
    let lines = session.handles.log_file.lines_from(start.offset).into_iter().flatten().map_while(Result::ok);
    let records = lines.take(MAX_RECORDS_SEARCHED).filter_map(|line| serde_json::from_slice::<Record>(&line).ok());
    let mut told = BTreeSet::new();
    let describe = |record: Record| {
        let Event::Decision(decided) = record.event else { return None };
        let decision = &decided.decision;
        let is_of_the_gate = decided.method.is_some() || decision.action.kind == ResourceKind::Host;
        (decision.verdict == Verdict::Deny && is_of_the_gate && told.insert(decision.remedy.clone())).then(|| {
            let (verb, remedy) =
                (decision.named(decided.method.as_deref()), decision.remedy.as_deref().unwrap_or_default());
            format!(
                "refused in this session while the command ran: {verb} {}\n{}\n{remedy}",
                decision.action.resource, decision.why
            )
        })
    };
    records.filter_map(describe).take(MAX_REFUSALS_TOLD).collect()
}
