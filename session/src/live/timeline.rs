//! The calls `checkpoint` and `settle`, by which a running session's timeline is marked, read and undone.

use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use workspace::Role;

use super::state::ControlledSession;
use crate::control::{Connection, ControlError, ErrorCode, FromSession};
use crate::guard::checkpoint_message;

/// For the session's git to let go of its locks, which an undo needs.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(10);

fn not_written(cause: std::io::Error) -> ControlError {
    ErrorCode::Failed.because(format!(
        "cannot write the journal: {cause}\nIf Stockade's disk is full, make room with `stockade prune`."
    ))
}

pub fn checkpoint(session: &ControlledSession, message: &str) -> Result<Value, ControlError> {
    session.require_not_ending()?;
    let journal = &session.handles.journal;
    if journal.lock().header.role != Role::Run || !session.handles.is_watched {
        return Err(
            ErrorCode::Unsupported.because("this session has no timeline\nStart one without --staged and --no-watch.")
        );
    }
    journal.keep_objects();
    let number = journal.lock().checkpoint(checkpoint_message(message)).map_err(not_written)?;
    Ok(json!({"checkpoint": number.to_string()}))
}

/// With `pauses`, it sends its result itself, and the session stays paused until the client hangs up.
pub fn settle(session: &ControlledSession, connection: &mut Connection, pauses: bool) -> Result<Value, ControlError> {
    session.require_not_ending()?;
    let journal = &session.handles.journal;
    let settled = || journal.settle().map(|length| json!({"length": length})).map_err(not_written);
    if !pauses {
        return settled();
    }
    let deadline = Instant::now() + LOCK_TIMEOUT;
    let mut is_ours = session.pause_until("the undo has ended")?;
    while is_ours && journal.lock().git.holds_a_lock() && Instant::now() < deadline {
        session.resume()?;
        while journal.lock().git.holds_a_lock() && Instant::now() < deadline {
            thread::sleep(LOCK_POLL_INTERVAL);
        }
        is_ours = session.pause_until("the undo has ended")?;
    }
    let result = settled();
    let open_files = journal.lock().stop_following();
    let held = result.and_then(|result| Ok(connection.send(&FromSession::Result(result))?));
    while held.is_ok() && connection.next_line().is_ok_and(|line| line.is_some()) {}
    // If this fails, what they write later counts as someone else's.
    let _ = journal.announce(|journal| journal.follow_again(&open_files));
    is_ours.then(|| session.resume()).transpose()?;
    held.map(|()| Value::Null)
}
