//! A finished journal. To undo it and to apply it are one thing: put its entries in place of what its fingerprints
//! describe.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::snapshot::kind;
use super::{FileKind, Fingerprint, JournalHeader, JournalScope, Snapshot, SnapshotEntry};
use crate::{Error, failed, nofollow};

pub struct Finished {
    pub id: String,
    pub header: JournalHeader,
    pub scope: JournalScope,
    pub snapshot: Snapshot,
    /// A path that is missing here may hold later work.
    pub(super) fingerprints: HashMap<PathBuf, Option<Fingerprint>>,
    pub(super) ended: (i64, i64),
}

impl Finished {
    /// Sorted, with each folder before what it holds. With `paths`, only those and the folders that they need.
    pub fn changes(&self, paths: &[PathBuf]) -> Vec<(PathBuf, SnapshotEntry)> {
        let is_named = |path: &Path, entry: &SnapshotEntry| {
            let is_needed = |named: &PathBuf| named.starts_with(path) && kind(entry) == Some(FileKind::Folder);
            paths.is_empty() || paths.iter().any(|named| path.starts_with(named) || is_needed(named))
        };
        // Later commits may need the objects that the session added, so those stay while their repository does.
        let stays = |path: &Path, entry: &SnapshotEntry| {
            entry.is_none()
                && self
                    .scope
                    .objects_of(path)
                    .is_some_and(|objects| !matches!(self.snapshot.entries.get(objects), Some(None)))
        };
        let is_change = |(path, entry): &(&PathBuf, &SnapshotEntry)| {
            self.fingerprints.get(*path).is_none_or(|other| other.as_ref() != fingerprint(entry))
                && is_named(path, entry)
                && !stays(path, entry)
        };
        let mut changes: Vec<_> =
            self.snapshot.entries.iter().filter(is_change).map(|(path, entry)| (path.clone(), entry.clone())).collect();
        changes.sort_by(|(one, _), (other, _)| one.cmp(other));
        changes
    }

    /// `None` if it is not known.
    pub fn fingerprint(&self, path: &Path) -> Option<Option<&Fingerprint>> {
        self.fingerprints.get(path).map(Option::as_ref)
    }

    pub fn has_changed_since(&self, path: &Path, now: Option<&Fingerprint>) -> bool {
        self.fingerprints.get(path).is_none_or(|then| then.as_ref() != now)
    }

    /// Leaves in `changes` those that are still to be made. Returns the paths where that would overwrite later work.
    pub fn conflicts(&self, changes: &mut Vec<(PathBuf, SnapshotEntry)>) -> Result<Vec<PathBuf>, Error> {
        let mut conflicts = Vec::new();
        for (path, entry) in std::mem::take(changes) {
            let now = Fingerprint::at(&path).map_err(failed("read", &path))?;
            if now.as_ref() == fingerprint(&entry) {
                continue;
            }
            // A restore that was cut short may have cleared the way for another kind of thing.
            let is_cleared = now.is_none()
                && self.fingerprints.get(&path).is_some_and(|then| then.as_ref().map(|then| then.kind) != kind(&entry));
            if now.as_ref().is_some_and(|now| now.kind == FileKind::Folder)
                && kind(&entry).is_some_and(|kind| kind != FileKind::Folder)
            {
                let inside = nofollow::children(&path).map_err(failed("read", &path))?.into_iter();
                conflicts.extend(
                    inside.filter(|inner| self.scope.covers(inner) && !self.snapshot.entries.contains_key(inner)),
                );
            }
            conflicts.extend((!is_cleared && self.has_changed_since(&path, now.as_ref())).then(|| path.clone()));
            changes.push((path, entry));
        }
        Ok(conflicts)
    }
}

fn fingerprint(entry: &SnapshotEntry) -> Option<&Fingerprint> {
    entry.as_ref().map(|saved| &saved.fingerprint)
}
