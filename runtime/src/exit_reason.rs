//! How a command can end.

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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Limit {
    Time,
    Memory,
    Processes,
    Temporary,
    /// It went on after SIGTERM.
    Grace,
}
