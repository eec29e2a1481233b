//! A staged session's overlay: making its layers, and turning the upper one into a journal.

use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};

use super::{Fingerprint, Journal, JournalScope, Saved, Snapshot};
use crate::nofollow::{self, EntryHandle};
use crate::{Error, failed, stored};

type Fingerprints = Vec<(OsString, Option<Fingerprint>)>;

impl Journal {
    /// Returns the folder that holds `upper` and `work`. If root starts the session, they are `owner`'s.
    pub fn stage(&mut self, owner: Option<(u32, u32)>) -> Result<PathBuf, Error> {
        let open = self.open_folder();
        let root = self.scope.root().to_owned();
        let (layers, (user, group)) = (open.join("layers"), owner.unzip());
        let mut make = || {
            self.snapshot()?;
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
}

/// Enters what the session left, and returns what the workspace had there, unless that has changed since.
pub(super) fn capture(folder: &Path, scope: &JournalScope, snapshot: &mut Snapshot) -> io::Result<Fingerprints> {
    if let Ok(bytes) = fs::read(folder.join("marks")) {
        return postcard::from_bytes(&bytes).map_err(io::Error::other);
    }
    // An earlier try may have been cut short.
    snapshot.entries.clear();
    let upper = folder.join("layers/upper");
    let root = scope.root().to_owned();
    let Some(start) = nofollow::status(&folder.join("start"))? else { return Ok(Vec::new()) };
    let first_index: Option<Fingerprint> =
        postcard::from_bytes(&fs::read(folder.join("start"))?).map_err(io::Error::other)?;
    let is_older = |status: &Metadata| {
        status.is_dir() || (status.ctime(), status.ctime_nsec()) <= (start.ctime(), start.ctime_nsec())
    };
    let (mut fingerprints, mut hiding) = (Fingerprints::new(), Vec::new());
    let mut enter = |path: &Path, entry: Option<Saved>| {
        match nofollow::status(path)? {
            _ if path == root.join(".git/index") => fingerprints.push((path.into(), first_index.clone())),
            Some(status) if is_older(&status) || scope.objects_of(path).is_some() => {
                fingerprints.push((path.into(), Fingerprint::of(path, &status)?))
            }
            None => fingerprints.push((path.into(), None)),
            _ => {}
        }
        // As root the layer is the stand-in's.
        io::Result::Ok((path.to_owned(), entry.map(|saved| Saved { owner: None, ..saved })))
    };

    let mut entries = Vec::new();
    nofollow::walk(&upper, |layer, status| {
        let path: PathBuf = root.iter().chain(layer.strip_prefix(&upper).map_err(io::Error::other)?).collect();
        if !scope.covers(&path) {
            return Ok(false);
        }
        // An overlay can only copy a folder, so a tracked one with a scratch folder's name is known by that name.
        if status.is_dir() && scope.is_scratch(&path) && scope.tracks_a_namesake(&path) {
            scope.keep_covered(&path.join("any"));
        }
        let is_opaque = |handle: &EntryHandle| {
            Ok(rustix::fs::lgetxattr(handle.path(), "user.overlay.opaque", &mut [0u8; 0][..]).is_ok())
        };
        hiding.extend((!status.is_dir() || EntryHandle::at(layer, is_opaque)?).then(|| path.clone()));
        // A removed file shows as a device, which the snapshot takes for nothing.
        entries.push(enter(&path, snapshot.take(layer, u64::MAX)?)?);
        Ok(true)
    })?;
    entries.drain(..).try_for_each(|(path, entry)| snapshot.add(&path, entry))?;
    for top in hiding {
        nofollow::walk(&top, |path, _| {
            if scope.covers(path) && !snapshot.entries.contains_key(path) {
                snapshot.add(path, enter(path, None)?.1)?;
            }
            Ok(scope.covers(path))
        })?;
    }
    Ok(fingerprints)
}

pub(super) fn remove_layers(folder: &Path) -> io::Result<()> {
    nofollow::remove_tree(&folder.join("layers"))
}
