//! The walls, the watch and the terminal. Internal to Stockade: no interface here is stable.
//!
//! A session is three processes. The *supervisor* (`outside`) stays on the host. *Init* (`inside`) is
//! PID 1 of the new namespaces and builds the root. The *command* confines itself (`confine`) just
//! before `exec`, and the supervisor answers the calls that its filter holds (`watch`).
//!
//! In a container, init is the entry point, and an engine has built the root. With Landlock alone there is no new
//! root: init is an ordinary child, and the watch stands in for the network namespace.
//!
//! This crate knows no profile and holds no secret. Every raw system call is in `sys`.

mod channel;
pub mod confine;
mod ending;
mod error;
mod inside;
mod outside;
mod sys;
mod walls;
mod watch;

pub use ending::{Ending, Limit};
pub use error::{Error, Step};
pub use inside::network::{Resolver, gate_address};
pub use inside::{CONTAINER_FOLDER, init_of_container};
pub use outside::{
    Answer, Asker, Entrances, Outcome, Prober, Question, Questions, Ready, Sandbox, Screen, can_copy_descriptors,
    interrupt_job, questions,
};
pub use sys::process::use_built_in_name_services;
pub use walls::{
    Access, Command, Content, Cover, Isolation, Limits, Mount, Owner, Pledge, Stage, Treatment, User, Walls, Watching,
    is_within,
};
pub use watch::{Caller, Change, Destination, Effect, Exec, Intent, Process, Ruling, Watcher};
