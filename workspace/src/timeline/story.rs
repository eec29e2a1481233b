//! A timeline as people read it: one row for each checkpoint, or for each version of one file.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::differences::ValueDifference;
use super::take_back::runs;
use super::{Checkpoint, GitEvent, Timeline};
use crate::journal::kind;
use crate::{Author, FileKind, SnapshotEntry};

/// A checkpoint, and the changes that followed it.
pub struct Row<'a> {
    pub checkpoint: &'a Checkpoint,
    /// Each with its kind before and after.
    pub files: Vec<(&'a Path, [Option<FileKind>; 2])>,
    pub values: Vec<ValueDifference>,
}

/// A file as it was at a checkpoint, just before a change replaced it.
pub struct Version<'a> {
    pub entry: &'a SnapshotEntry,
    pub author: Author,
}

impl Timeline {
    /// Those that changed something at or beneath `path`. With none, also those that someone asked for.
    pub fn rows<'t>(&'t self, path: Option<&PathBuf>) -> Vec<Row<'t>> {
        let is_named = |other: &Path| path.is_none_or(|path| other.starts_with(path));
        let mut files = HashMap::<_, Vec<_>>::new();
        for (path, changes) in
            self.files.iter().filter(|(path, _)| is_named(path) && self.scope.objects_of(path).is_none())
        {
            for group in changes.chunk_by(|one, next| one.checkpoint == next.checkpoint) {
                let runs = runs(&Vec::from_iter(group));
                let ends = runs
                    .first()
                    .zip(runs.last())
                    .map(|((before, _), (_, after))| (path.as_path(), [kind(before), after.kind()]));
                files.entry(group[0].checkpoint).or_default().extend(ends);
            }
        }
        let mut events = HashMap::<_, Vec<&GitEvent>>::new();
        self.git.iter().for_each(|event| events.entry(event.checkpoint).or_default().push(event));
        let row = |checkpoint: &'t Checkpoint| {
            let Checkpoint { time, message, .. } = checkpoint;
            let mut values = events.remove(time).map(|events| self.net_values(events.into_iter())).unwrap_or_default();
            values.retain(|value| is_named(&value.path));
            let files = files.remove(time).unwrap_or_default();
            let is_told = !files.is_empty() || !values.is_empty() || (message.is_some() && path.is_none());
            is_told.then_some(Row { checkpoint, files, values })
        };
        self.checkpoints.iter().filter_map(row).collect()
    }

    /// `None` if nothing has changed the file since that checkpoint.
    pub fn version_at(&self, path: &Path, checkpoint: &Checkpoint) -> Option<Version<'_>> {
        let changes = self.files.get(path)?;
        let next = changes.get(changes.partition_point(|change| change.time < checkpoint.time))?;
        Some(Version { entry: &next.before, author: next.author })
    }
}
