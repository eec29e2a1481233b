//! The walls, the watch and the terminal. Internal to Stockade: no interface here is stable.
//!
//! A session is three processes. The *supervisor* (`outside`) stays on the host. *Init* (`inside`) is
//! PID 1 of the new namespaces and builds the root. The *command* confines itself (`confine`) just
//! before `exec`, and the supervisor answers the calls that its filter holds (`watch`).
//!
//! This crate knows no profile and holds no secret. Every raw system call is in `sys`.

mod channel;
pub mod confine;
mod error;
mod inside;
mod outside;
mod sys;
mod walls;
mod watch;

pub use error::{Error, Step};
pub use inside::network::{GATE_ADDRESS, Resolver};
pub use outside::{
    Answer, Asker, Ending, Limit, Outcome, Prober, Question, Questions, Ready, Sandbox, Screen, interrupt_job,
    questions,
};
pub use walls::{Access, Command, Content, Cover, Limits, Mount, Owner, Stage, Treatment, User, Walls, is_within};
pub use watch::{Caller, Change, Effect, Exec, Intent, Ruling, Watcher};
