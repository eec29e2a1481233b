//! The user's files: where the workspace is, what in it is secret or sealed, and its git state.
//! Internal to Stockade: no interface here is stable.
//!
//! An earlier session may have written anything here. So git is never run, no link is followed
//! unchecked, and what a file says counts only as far as its writer could already reach.

mod git;
mod links;
mod listing;
mod locate;
mod read;
mod survey;
mod sweep;
mod tracked;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

pub use git::copy as git_config;
pub use git::settings::GitSettings;
pub use links::{Resolved, resolve};
pub use locate::Workspace;
pub use survey::Survey;
pub use sweep::sweep;

#[derive(Debug, thiserror::Error)]
#[error("cannot {task} {}: {cause}\nCheck that path and its permissions.", path.display())]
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
