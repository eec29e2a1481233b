//! The walls, the watch and the terminal. Internal to Stockade: no interface here is stable.
//!
//! A session is three processes. The *supervisor* (`outside`) stays on the host. *Init* (`inside`) is
//! PID 1 of the new namespaces and builds the root. The *command* confines itself (`confine`) just
//! before `exec`, and the supervisor answers the calls that its filter holds (`watch`). A confined copy of it, the
//! *spawner*, forks any further commands.
//!
//! In a container, init is the entry point, and an engine has built the root. With Landlock alone there is no new
//! root: init is an ordinary child, and the watch stands in for the network namespace and the mounts.
//!
//! This crate knows no profile and holds no secret. Every raw system call is in `sys`.

mod channel;
pub mod confine;
pub mod containers;
mod error;
mod exit_reason;
mod inside;
mod outside;
mod sys;
mod walls;
mod watch;

pub use error::{Error, LaunchStep};
pub use exit_reason::{ExitReason, Limit};
pub use inside::command::OWN_PROCESSES;
pub use inside::network::{Resolver, gate_address};
pub use inside::{CONTAINER_FOLDER, init_of_container};
pub use outside::ids::check_stand_in;
pub use outside::{
    Attendance, Built, Console, GateSockets, Launcher, MountEditor, Notes, OPEN_TREE_COMMAND, Prober, Prompt,
    PromptReceiver, PromptReply, PromptSender, Publisher, RESET_TERMINAL, Ready, RootFiles, RunOutcome, RunningCommand,
    Sandbox, Screen, Tree, Viewer, ViewerEvent, WindowSize, alert, can_copy_descriptors, draws_a_screen, interrupt_job,
    join_streams, paste_key, prompt_channel, serve_open_tree,
};
pub use sys::file::has_a_writer;
pub use sys::process::{fork_into_background, open_process, use_built_in_name_services};
pub use walls::{
    Access, CommandSpec, Content, ExpectedMount, Isolation, LINKED_GRANTS, Mount, MountPoint, Overmount, Owner,
    ResourceLimits, Stage, Task, Treatment, User, Walls, Watching, host_path, is_within,
};
pub use watch::{
    CallingProcess, Change, ChangeKind, Copies, Exec, GateDestination, Intent, Process, SESSION_FOLDER_PREFIX,
    SyscallVerdict, Watcher, entries_made_beside, stock_spares,
};

/// A thread that panicked must not stop the others from ending the session.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
