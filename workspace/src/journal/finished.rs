//! A staged session's changes, once it has ended. To apply them is to put what it wants in place of what it found.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::record::Record;
use super::state::kind;
use super::{FileKind, JournalHeader, JournalScope, Snapshot, SnapshotEntry, State};
use crate::{Error, failed, nofollow};

pub struct Finished {
    pub id: String,
    pub header: JournalHeader,
    pub scope: JournalScope,
    pub wanted: Snapshot,
    found: HashMap<PathBuf, State>,
}

impl Finished {
    pub(super) fn of(id: &str, header: JournalHeader, records: Vec<Record>) -> Self {
        let mut stage =
            Self { id: id.into(), scope: header.scope(), header, wanted: Snapshot::new(), found: HashMap::new() };
        for record in records {
            match record {
                // An earlier try at capturing it may have been cut short.
                Record::Checkpoint { .. } => (stage.wanted, stage.found) = Default::default(),
                Record::Before { path, entry, .. } => drop(stage.wanted.insert(path.into(), entry)),
                Record::After { path, state } => drop(stage.found.insert(path.into(), state)),
                _ => {}
            }
        }
        stage.wanted.keys().for_each(|path| stage.scope.keep_covered(path));
        stage
    }

    /// Sorted, with each folder before what it holds. With `paths`, only those and the folders that they need.
    pub fn changes(&self, paths: &[PathBuf]) -> Vec<(PathBuf, SnapshotEntry)> {
        // Later commits may need the objects that the session removed, so those stay while their repository does.
        let stays = |path: &Path, entry: &SnapshotEntry| {
            entry.is_none()
                && self.scope.objects_of(path).is_some_and(|objects| !matches!(self.wanted.get(objects), Some(None)))
        };
        let is_change = |(path, entry): &(&PathBuf, &SnapshotEntry)| {
            !self.found(path).is_same_as(&State::from((*entry).clone()))
                && is_named(paths, path, kind(entry))
                && !stays(path, entry)
        };
        let mut changes: Vec<_> =
            self.wanted.iter().filter(is_change).map(|(path, entry)| (path.clone(), entry.clone())).collect();
        changes.sort_by(|(one, _), (other, _)| one.cmp(other));
        changes
    }

    pub fn found(&self, path: &Path) -> &State {
        self.found.get(path).unwrap_or(&State::Unknown)
    }

    /// Leaves in `changes` those that are still to be made. Returns the paths where that would overwrite later work.
    pub fn conflicts(&self, changes: &mut Vec<(PathBuf, SnapshotEntry)>) -> Result<Vec<PathBuf>, Error> {
        let mut conflicts = Vec::new();
        for (path, entry) in std::mem::take(changes) {
            let now = State::at(&path).map_err(failed("read", &path))?;
            // A large file keeps its time when it is restored, and gets a new stamp.
            let is_applied = !now.is_same_as(self.found(&path))
                && now.fingerprint() == entry.as_ref().map(|saved| &saved.fingerprint);
            if is_applied {
                continue;
            }
            // A restore that was cut short may have cleared the way for another kind of thing.
            let found = self.found(&path);
            let is_cleared = now.is_absent() && !matches!(found, State::Unknown) && found.kind() != kind(&entry);
            conflicts
                .extend(work_in_the_way(&path, &now, &entry, &self.scope, |inner| self.wanted.contains_key(inner))?);
            conflicts.extend((!is_cleared && !now.is_same_as(found)).then(|| path.clone()));
            changes.push((path, entry));
        }
        Ok(conflicts)
    }
}

/// Whether `path` is among `paths` or beneath one, or is to be a folder that one of them needs. None means all.
pub fn is_named(paths: &[PathBuf], path: &Path, kind: Option<FileKind>) -> bool {
    let is_needed = |named: &PathBuf| named.starts_with(path) && kind == Some(FileKind::Folder);
    paths.is_empty() || paths.iter().any(|named| path.starts_with(named) || is_needed(named))
}

/// What a folder holds that `is_known` is not, if something else is to take the folder's place.
pub fn work_in_the_way(
    path: &Path,
    now: &State,
    entry: &SnapshotEntry,
    scope: &JournalScope,
    is_known: impl Fn(&Path) -> bool,
) -> Result<Vec<PathBuf>, Error> {
    if now.kind() != Some(FileKind::Folder) || kind(entry).is_none_or(|kind| kind == FileKind::Folder) {
        return Ok(Vec::new());
    }
    let inside = nofollow::children(path).map_err(failed("read", path))?;
    Ok(inside.into_iter().filter(|inner| scope.covers(inner) && !is_known(inner)).collect())
}
