//! The calls `read_file` and `write_file`. A process inside opens the file, so the walls and the rules decide.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::Arc;

use nix::errno::Errno;
use runtime::{ExitReason, Task};
use serde_json::{Value, json};

use super::exec::file;
use super::relay::{CommandStreams, Leftovers, StreamRelay};
use super::state::{ControlledSession, SlotKind};
use crate::control::{Connection, ControlError, ErrorCode, FromClient, OsText};

const MAX_REASON: u64 = 4096;

pub fn read(
    session: &Arc<ControlledSession>,
    connection: &mut Connection,
    path: &OsText,
) -> Result<Value, ControlError> {
    let _slot = session.take_slot(SlotKind::Command)?;
    let path = session.path_inside(path);
    let (nothing, _) = io::pipe()?;
    copy(session, connection, Task::ReadFile(path.clone()), nothing.as_fd(), ("read", &path))
}

pub fn write(
    session: &Arc<ControlledSession>,
    connection: &mut Connection,
    path: &OsText,
) -> Result<Value, ControlError> {
    let _slot = session.take_slot(SlotKind::Command)?;
    let path = session.path_inside(path);
    let content = receive(connection, &session.handles.state_folder)?;
    copy(session, connection, Task::WriteFile(path.clone()), content.as_fd(), ("write", &path))
}

/// All of it comes first, so that a client that dies half-way leaves the file as it was.
fn receive(connection: &mut Connection, folder: &Path) -> Result<File, ControlError> {
    let mut content = tempfile::tempfile_in(folder)?;
    let cut_off =
        || ErrorCode::Invalid.because("the content was cut off, so the file is as it was\nEnd it with `eof`.");
    loop {
        match FromClient::parse(&connection.next_line()?.ok_or_else(cut_off)?)? {
            FromClient::Input { data } => content.write_all(&data.0)?,
            FromClient::Eof {} => return Ok(content.rewind().map(|()| content)?),
            FromClient::Resize(_) => {}
        }
    }
}

fn copy(
    session: &ControlledSession,
    connection: &mut Connection,
    task: Task,
    input: BorrowedFd<'_>,
    (verb, path): (&str, &Path),
) -> Result<Value, ControlError> {
    session.require_running()?;
    let (output, its_output) = io::pipe()?;
    let (reasons, its_errors) = io::pipe()?;
    let process = session.handles.launcher.start(task, [input, its_output.as_fd(), its_errors.as_fd()], false)?;
    drop((its_output, its_errors));
    let streams = CommandStreams { input: None, outputs: [Some(file(output)), None], is_terminal: false };
    let errno =
        match StreamRelay::new(connection, &process, streams, None)?.run(None, &mut Leftovers::default())?.0 {
            ExitReason::Exited(0) => return Ok(json!({})),
            ExitReason::Exited(errno) | ExitReason::NotStarted { errno } => errno,
            _ => {
                return session.require_not_ending().and(Err(ErrorCode::Failed
                    .because(format!("the process that was to {verb} the file was killed\nTry again."))));
            }
        };
    // The watch gives its reason there.
    let mut reason = Vec::new();
    reasons.take(MAX_REASON).read_to_end(&mut reason)?;
    let next = match String::from_utf8_lossy(&reason) {
        reason if reason.is_empty() => "Check the path, and that the session has a grant for it.".into(),
        reason => reason.trim().trim_start_matches("stockade: ").to_owned(),
    };
    let message = format!("cannot {verb} {} in the sandbox: {}\n{next}", path.display(), Errno::from_raw(errno).desc());
    Err(ControlError { errno: Some(errno), ..ErrorCode::File.because(message) })
}
