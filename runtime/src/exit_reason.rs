//! How a command can end.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ExitReason {
    Exited(i32),
    Signalled(i32),
    /// `exec` failed.
    NotStarted {
        errno: i32,
    },
    /// The session was ended for this.
    Exceeded(Limit),
}

impl ExitReason {
    /// `None` for a process that has only stopped.
    pub(crate) fn of(status: ExitStatus) -> Option<Self> {
        status.code().map(Self::Exited).or(status.signal().map(Self::Signalled))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Limit {
    Time,
    Memory,
    Processes,
    Temporary,
    /// It went on after SIGTERM.
    Grace,
}
