//! The journal: each path as it was just before a session first changed it.
//!
//! One is a folder. `header` says what it covers, `entries` and `content` are the snapshot, and `marks`, written last,
//! says how the session left each path. The folder's name ends in `.open` until then.

mod fingerprint;
mod finished;
mod hard_links;
mod moved_scratch;
mod restore;
mod scope;
mod snapshot;
mod spare;
mod stage;
mod store;

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};
use std::{fs, io};

use profiles::Patterns;
use serde::{Deserialize, Serialize};

pub use self::fingerprint::{FileKind, FileVersion, Fingerprint};
pub use self::finished::Finished;
pub use self::scope::{JournalScope, beneath};
pub use self::snapshot::{Saved, Snapshot, SnapshotEntry, kind};
pub use self::store::Journals;
use crate::{Error, failed, nofollow, stored};

const VERSION: u32 = 1;

/// All that is needed to finish a journal when its session has crashed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct JournalHeader {
    pub roots: Vec<OsString>,
    /// The profile's `scratch`, `secret`, `sealed`, `guarded` and `generated`.
    pub classes: [Vec<String>; 5],
    /// The sealed paths that were there at the start, and unless it is staged the masks and tracked settings.
    pub known_seals: Vec<OsString>,
    pub absent_seals: Vec<OsString>,
    /// How to load the session's profile again.
    pub origin: String,
    pub role: Role,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Role {
    #[default]
    Run,
    /// Its entries are what the session wants, and its fingerprints what it found.
    Staged,
    Apply,
    /// It wrote only what the user had, or has approved.
    Restore,
}

impl JournalHeader {
    pub fn scope(&self) -> JournalScope {
        JournalScope::new(self.roots.iter().map(PathBuf::from).collect(), Patterns::from_texts(&self.classes[0]))
    }

    pub fn files(&self) -> profiles::Files {
        let [scratch, secret, sealed, guarded, generated] =
            self.classes.each_ref().map(|texts| Patterns::from_texts(texts));
        profiles::Files { scratch, secret, sealed, guarded, generated, ..Default::default() }
    }
}

pub struct Journal {
    pub id: String,
    pub header: JournalHeader,
    pub scope: JournalScope,
    /// Where it will be once it is finished.
    folder: PathBuf,
    cap: u64,
    /// Nothing is made until changes are expected.
    pub(crate) snapshot: Option<Snapshot>,
    /// Where each of the user's files that the session has moved was at first.
    moved: HashMap<PathBuf, PathBuf>,
    hard_links: hard_links::HardLinks,
    /// What Stockade itself has written. After a crash that is late, and still no work of the user's.
    pub(crate) restored: HashSet<PathBuf>,
}

/// Whose content a file has.
pub enum ContentOrigin {
    Untouched,
    Own,
    /// The session has changed or moved the user's file, which was like this.
    Changed(Saved),
}

impl Journal {
    pub fn is_empty(&self) -> bool {
        self.snapshot.is_none()
    }

    /// Call this before a command starts. The watch may miss all that it does, and it must still be swept, even after a
    /// crash.
    pub fn expect_changes(&mut self) -> Result<(), Error> {
        let open = self.open_folder();
        self.snapshot().map(drop).map_err(failed("begin the journal", &open))
    }

    /// Adds sealed paths that a new grant could make, so that the sweep looks at them, even after a crash.
    pub fn expect_absent(&mut self, seals: &[PathBuf]) -> Result<(), Error> {
        self.header.absent_seals.extend(seals.iter().map(Into::into));
        self.header.absent_seals.sort();
        self.header.absent_seals.dedup();
        let open = self.open_folder();
        let mut save = || {
            self.snapshot()?;
            stored::save(&open.join("header"), &stored::encode(VERSION, &self.header)?)
        };
        save().map_err(failed("write the journal", &open))
    }

    /// Call this before `path` is changed, or made if it does not exist.
    pub fn save(&mut self, path: &Path, exists: bool) -> io::Result<()> {
        if let Some(snapshot) = self.snapshot.as_mut().filter(|snapshot| snapshot.entries.contains_key(path)) {
            return snapshot.heartbeat();
        }
        if !self.scope.covers(path) {
            return Ok(());
        }
        let cap = self.cap;
        let snapshot = self.snapshot()?;
        let entry = if exists { snapshot.take(path, cap)? } else { None };
        let inode =
            entry.as_ref().filter(|saved| saved.fingerprint.kind == FileKind::File).and_then(|saved| saved.inode);
        snapshot.add(path, entry)?;
        // Its other names change with it. Git never changes an object.
        let names =
            inode.filter(|_| !self.scope.is_gits(path)).map(|inode| self.hard_links.take_names(inode, &self.scope));
        names.into_iter().flatten().try_for_each(|name| self.save(&name, true))
    }

    /// Call this before `from`, with all that it holds, is renamed. What `stays` is not saved.
    pub fn save_move(&mut self, from: &Path, to: &Path, stays: impl Fn(&Path) -> bool) -> io::Result<()> {
        nofollow::walk(from, |source, _| {
            if stays(source) {
                return Ok(false);
            }
            let target: PathBuf = to.iter().chain(source.strip_prefix(from).map_err(io::Error::other)?).collect();
            // It may be in a tracked folder that has a scratch folder's name.
            if self.scope.covers(source) && !self.scope.is_scratch(to) {
                self.scope.keep_covered(&target);
            }
            let is_covered = self.scope.covers(source) || self.scope.covers(&target);
            self.save(source, true)?;
            self.save(&target, true)?;
            let first = self.moved.remove(source).or_else(|| self.before(source)?.as_ref().map(|_| source.to_owned()));
            self.moved.extend(first.map(|first| (target, first)));
            Ok(is_covered)
        })
    }

    /// `None` if the session has not touched it.
    pub fn before(&self, path: &Path) -> Option<&SnapshotEntry> {
        self.snapshot.as_ref()?.entries.get(path)
    }

    pub fn origin(&self, path: &Path) -> ContentOrigin {
        // If something has taken a file's place, the moved one is a backup, as `sed -i.bak` makes.
        let first = self.moved.get(path).filter(|first| !nofollow::is_there(first));
        match self.before(first.map_or(path, PathBuf::as_path)) {
            None => ContentOrigin::Untouched,
            Some(Some(saved)) if saved.fingerprint.kind != FileKind::Folder => ContentOrigin::Changed(saved.clone()),
            Some(_) => ContentOrigin::Own,
        }
    }

    pub fn has_made(&self, path: &Path) -> bool {
        matches!(self.before(path), Some(None))
    }

    pub fn was_there(&self, path: &Path) -> bool {
        self.before(path).map_or_else(|| nofollow::is_there(path), Option::is_some)
    }

    pub fn touched(&self) -> impl Iterator<Item = &PathBuf> {
        self.snapshot.iter().flat_map(|snapshot| snapshot.entries.keys())
    }

    pub fn version(&self, saved: &Saved) -> io::Result<FileVersion> {
        self.snapshot.as_ref().ok_or(io::ErrorKind::NotFound)?.version(saved)
    }

    /// For a crashed session. Enters what it had not yet written down, and returns a moment after its last sign of
    /// life. What changed later may be the user's doing.
    pub fn catch_up(&mut self) -> Result<i64, Error> {
        let open = self.open_folder();
        let mut catch_up = || {
            let until = self.snapshot()?.list.metadata()?.mtime() + 2;
            let is_top =
                |path: &&PathBuf| self.has_made(path) && !path.parent().is_some_and(|above| self.has_made(above));
            for top in Vec::from_iter(self.touched().filter(is_top).cloned()) {
                nofollow::walk(&top, |path, status| {
                    (status.is_dir() || status.ctime() <= until).then(|| self.save(path, false)).transpose()?;
                    Ok(self.scope.covers(path))
                })?;
            }
            // Should this be cut short, the next try must come to the same moment.
            let snapshot = self.snapshot()?;
            snapshot.flush()?;
            snapshot.list.set_modified(UNIX_EPOCH + Duration::from_secs((until - 2).unsigned_abs())).map(|()| until)
        };
        io::Result::map_err(catch_up(), failed("read the journal", &open))
    }

    /// Records how each path was left, unless it has changed after `until`. One that changed nothing is removed.
    pub fn finish(&mut self, until: Option<i64>) -> Result<(), Error> {
        let open = self.open_folder();
        let mut finish = || {
            let Some(mut snapshot) = self.snapshot.take() else { return Ok(()) };
            if self.header.role == Role::Run && snapshot.is_unused() && spare::keep(&open).is_ok() {
                return Ok(());
            }
            let fingerprints = match self.header.role {
                Role::Staged => stage::capture(&open, &self.scope, &mut snapshot)?,
                _ => snapshot
                    .entries
                    .keys()
                    .filter_map(|path| {
                        Some((
                            path.into(),
                            last_fingerprint(path, until.filter(|_| !self.restored.contains(path))).ok()??,
                        ))
                    })
                    .collect(),
            };
            snapshot.flush()?;
            let is_unchanged = |(path, fingerprint): &(OsString, Option<Fingerprint>)| {
                snapshot
                    .entries
                    .get(Path::new(path))
                    .is_some_and(|entry| entry.as_ref().map(|saved| &saved.fingerprint) == fingerprint.as_ref())
            };
            if fingerprints.len() == snapshot.entries.len() && fingerprints.iter().all(is_unchanged) {
                return store::remove(&open);
            }
            stored::save(&open.join("marks"), &postcard::to_stdvec(&fingerprints).map_err(io::Error::other)?)?;
            if let Some(until) = until {
                fs::File::open(open.join("marks"))?
                    .set_modified(UNIX_EPOCH + Duration::from_secs(until.unsigned_abs() + 1))?;
            }
            stage::remove_layers(&open)?;
            fs::rename(&open, &self.folder)
        };
        finish().map_err(failed("finish the journal", &open))
    }

    fn open_folder(&self) -> PathBuf {
        self.folder.with_extension("open")
    }

    fn snapshot(&mut self) -> io::Result<&mut Snapshot> {
        let snapshot = self.snapshot.take().map_or_else(|| self.create(), Ok)?;
        Ok(self.snapshot.insert(snapshot))
    }

    /// The header comes last: by then the lock shows that this is no crashed session's.
    fn create(&self) -> io::Result<Snapshot> {
        let open = self.open_folder();
        let header = stored::encode(VERSION, &self.header)?;
        if let Some(snapshot) = spare::reuse(&open, &header) {
            return Ok(snapshot);
        }
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&open)?;
        let snapshot = Snapshot::open(&open)?;
        stored::save(&open.join("header"), &header)?;
        Ok(snapshot)
    }
}

fn last_fingerprint(path: &Path, until: Option<i64>) -> io::Result<Option<Option<Fingerprint>>> {
    match nofollow::status(path)? {
        None => Ok(Some(None)),
        Some(status) if !status.is_dir() && until.is_some_and(|until| status.ctime() > until) => Ok(None),
        Some(status) => Fingerprint::of(path, &status).map(Some),
    }
}
