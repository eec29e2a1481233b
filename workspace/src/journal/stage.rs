//! A staged session's overlay: making its layers, and turning the upper one into a journal.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::content::damaged;
use super::record::{Author, Record};
use super::{Effect, Fingerprint, Journal, Saved, Snapshot, SnapshotEntry, State};
use crate::nofollow::{self, EntryHandle};
use crate::{Error, failed, stored};

impl Journal {
    /// Returns the folder that holds `upper` and `work`. If root starts the session, they are `owner`'s.
    pub fn stage(&mut self, owner: Option<(u32, u32)>) -> Result<PathBuf, Error> {
        let open = self.open_folder();
        let root = self.scope.root().to_owned();
        let (layers, (user, group)) = (open.join("layers"), owner.unzip());
        let mut make = || {
            self.files()?;
            for folder in [layers.clone(), layers.join("upper"), layers.join("work")] {
                fs::create_dir(&folder).and_then(|()| chown(&folder, user, group))?;
            }
            fs::set_permissions(layers.join("upper"), root.metadata()?.permissions())?;
            // Its own time is the start. The index is rewritten too often to go by time.
            stored::save(
                &open.join("start"),
                &postcard::to_stdvec(&Fingerprint::at(&root.join(".git/index"))?).map_err(io::Error::other)?,
            )
        };
        make().map_err(failed("make the overlay in", &open)).map(|()| layers)
    }

    /// Call this before a staged session changes `path`. If the user then takes the real file away, that is known.
    pub fn note_staged(&mut self, path: &Path, effect: Effect) {
        if effect != Effect::Make
            && !self.first.contains_key(path)
            && self.scope.covers(path)
            && nofollow::is_there(path)
        {
            let record = Record::Before { path: path.into(), time: self.now(), entry: None, author: Author::Earlier };
            // The memory serves, unless the session crashes too.
            let _ = self.files().and_then(|files| files.records.write(&record));
            self.first.insert(path.to_owned(), None);
        }
    }
}

/// Enters what the session left, and what the workspace had there, unless that has changed since.
pub(super) fn capture(journal: &mut Journal) -> io::Result<()> {
    journal.pending.clear();
    let folder = journal.open_folder();
    let is_captured = journal.records()?.iter().any(|record| matches!(record, Record::End { .. }));
    let Some(start) = nofollow::status(&folder.join("start"))?.filter(|_| !is_captured) else { return Ok(()) };
    let first_index: Option<Fingerprint> =
        postcard::from_bytes(&fs::read(folder.join("start"))?).map_err(|_| damaged("its start"))?;
    let wanted = read_layer(journal, &folder.join("layers/upper"))?;
    let index = journal.scope.root().join(".git/index");
    let is_older = |status: &Metadata| {
        status.is_dir() || (status.ctime(), status.ctime_nsec()) <= (start.ctime(), start.ctime_nsec())
    };

    let time = journal.now();
    journal.files()?.records.push(&Record::Checkpoint { number: 1, time, message: None })?;
    for (path, entry) in wanted {
        let found = match nofollow::status(&path)? {
            _ if path == index => first_index.clone().map_or(State::Absent, |first| State::Seen(first, None)),
            Some(status) if is_older(&status) || journal.scope.objects_of(&path).is_some() => State::at(&path)?,
            // The user has removed or renamed it meanwhile.
            None if entry.is_some() && journal.first.contains_key(&path) => State::Unknown,
            None => State::Absent,
            Some(_) => State::Unknown,
        };
        journal.has_changes |= !found.is_same_as(&entry.clone().into());
        let records = &mut journal.files()?.records;
        records.push(&Record::Before { path: path.clone().into(), time, entry, author: Author::Session })?;
        records.push(&Record::After { path: path.into(), state: found })?;
    }
    Ok(())
}

/// What the workspace would hold at each path.
fn read_layer(journal: &mut Journal, upper: &Path) -> io::Result<Snapshot> {
    let content = Arc::clone(&journal.files()?.content);
    let scope = &journal.scope;
    let (mut wanted, mut hiding) = (Snapshot::new(), Vec::new());
    nofollow::walk(upper, |layer, status| {
        let path: PathBuf = scope.root().iter().chain(layer.strip_prefix(upper).map_err(io::Error::other)?).collect();
        if !scope.covers(&path) {
            return Ok(false);
        }
        // An overlay can only copy a folder, so a tracked one with a scratch folder's name is known by that name.
        if status.is_dir() && scope.is_scratch(&path) && scope.tracks_a_namesake(&path) {
            scope.keep_covered(&path.join("any"));
        }
        let has_mark = |name| {
            EntryHandle::at(layer, |handle| Ok(rustix::fs::lgetxattr(handle.path(), name, &mut [0u8; 0][..]).is_ok()))
        };
        hiding.extend((!status.is_dir() || has_mark("user.overlay.opaque")?).then(|| path.clone()));
        // A removed file shows as a device, which counts as nothing. As root the layer is the stand-in's.
        let entry: SnapshotEntry = content.take(layer, status, u64::MAX)?.map(|saved| Saved { owner: None, ..saved });
        wanted.insert(path, entry);
        Ok(true)
    })?;
    for top in hiding {
        nofollow::walk(&top, |path, _| {
            if scope.covers(path) {
                wanted.entry(path.to_owned()).or_insert(None);
            }
            Ok(scope.covers(path))
        })?;
    }
    Ok(wanted)
}

pub(super) fn remove_layers(folder: &Path) -> io::Result<()> {
    nofollow::remove_tree(&folder.join("layers"))
}
