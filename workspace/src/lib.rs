//! The user's files: where the workspace is, what in it is secret or sealed, its git state, and the journal.
//! Internal to Stockade: no interface here is stable.
//!
//! An earlier session may have written anything here. So git is never run on the host, no link is followed
//! unchecked, and what a file says counts only as far as its writer could already reach.

mod classes;
mod git;
mod guarded;
mod history;
mod journal;
mod links;
mod listing;
mod logins;
mod look;
mod place;
mod read;
mod sieve;
mod stamp;
mod stand_in;
mod survey;
mod sweep;
mod tracked;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use classes::{Class, Classes};
pub use git::cache::cache_git_data_in;
pub use git::copy as git_config;
pub use git::kept::KeptConfigs;
pub use git::locate::Workspace;
pub use git::reader::{GIT_READER_COMMAND, parse_git_data_in_process, serve_as_git_reader};
pub use git::reflog;
pub use git::settings::GitSettings;
pub use guarded::{Edit, Edits};
pub use journal::{
    Entry, Finished, Header, Journal, Journals, Kind, Mark, Origin, Role, Saved, Scope, Snapshot, Version,
};
pub use links::{Resolved, resolve};
pub use look::{Finding, Look, Loss};
pub use place::remove_tree;
pub use read::{MAX_STEP, read};
pub use sieve::ApplyFilter;
pub use survey::WorkspaceScan;
pub use sweep::{Swept, quarantine, sweep};

#[derive(Debug, thiserror::Error)]
#[error("cannot {task} {}: {cause}\nCheck that path and its permissions, and that the disk has room.", path.display())]
pub struct Error {
    task: &'static str,
    path: PathBuf,
    cause: io::Error,
}

fn failed<E: Into<io::Error>>(task: &'static str, path: &Path) -> impl FnOnce(E) -> Error {
    move |cause| Error { task, path: path.to_owned(), cause: cause.into() }
}

/// Another session may read it at any moment.
fn save(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    draft.write_all(bytes)?;
    draft.persist(path).map(drop).map_err(Into::into)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
