//! A session's timeline: its journal read back, along with those of the undos that have taken some of it back.
//!
//! `load` reads as far back as is asked. `story` and `differences` show that, and `plan` works out an undo. For each file
//! that is `take_back`, which leaves others' work in place with the help of `merge`. For git's values it is `git`.

mod differences;
mod git;
mod git_writes;
mod load;
mod merge;
mod plan;
mod story;
mod take_back;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use self::differences::{FileDifference, ValueDifference};
pub use self::load::{Start, TimelineError};
pub(crate) use self::merge::{Touching, merge};
pub use self::plan::UndoPlan;
pub use self::story::{Row, Version};
use crate::git::values::{GitChange, RawId};
use crate::journal::Time;
use crate::{Author, JournalHeader, JournalScope, Journals, SnapshotEntry, State};

pub struct Timeline {
    pub id: String,
    pub header: JournalHeader,
    pub scope: JournalScope,
    /// `None` while the session runs.
    pub ended: Option<Time>,
    /// Whether it has lost checkpoints to make room.
    pub is_thinned: bool,
    /// These three are each in the order of time.
    checkpoints: Vec<Checkpoint>,
    files: BTreeMap<PathBuf, Vec<FileChange>>,
    git: Vec<GitEvent>,
    journals: Journals,
    /// The session's own journal, and then those of its undos. One that is still open has a length.
    sources: Vec<(String, Option<u64>)>,
}

/// The workspace as it was just before some changes.
pub struct Checkpoint {
    /// A number, or for an undo `u` and a number.
    pub id: String,
    pub time: Time,
    /// It is there, and may be empty, if someone asked for this checkpoint.
    pub message: Option<String>,
    /// Those that made the changes.
    pub commands: Vec<String>,
    /// The session that made them, if that was an undo.
    pub undo: Option<String>,
}

struct FileChange {
    /// The time of its checkpoint.
    checkpoint: Time,
    time: Time,
    before: SnapshotEntry,
    /// Whose work `before` is.
    author: Author,
    after: State,
}

struct GitEvent {
    checkpoint: Time,
    time: Time,
    folder: PathBuf,
    head: Option<RawId>,
    change: GitChange,
}

impl Timeline {
    /// The earliest that was read.
    pub fn first_checkpoint(&self) -> Option<&Checkpoint> {
        self.checkpoints.first()
    }

    /// Leaves only what the session itself did.
    pub fn forget_undos(&mut self) {
        let undos = Vec::from_iter(
            self.checkpoints.extract_if(.., |checkpoint| checkpoint.undo.is_some()).map(|undo| undo.time),
        );
        self.files.values_mut().for_each(|changes| changes.retain(|change| !undos.contains(&change.checkpoint)));
        self.files.retain(|_, changes| !changes.is_empty());
        self.git.retain(|event| !undos.contains(&event.checkpoint));
    }

    fn last_time(&self) -> Time {
        let of_files = self.files.values().filter_map(|changes| changes.last()).map(|change| change.time);
        of_files.chain(self.git.last().map(|event| event.time)).max().unwrap_or_default()
    }
}
