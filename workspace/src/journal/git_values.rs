//! Records the changes to git's values, and keeps the objects that the earlier values need.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::content::Content;
use super::file_stamp::{Time, time_of};
use super::record::Record;
use super::{FileStamp, Journal, Saved};
use crate::git::host::HostGit;
use crate::git::packs::Replaced;
use crate::git::refs::ValueReader;
use crate::git::values::{GitChange, RawId, ReflogEntry};
use crate::{Error, failed, nofollow};

/// In microseconds. A lock that was made this close to the session's call is the session's.
const LOCK_TOLERANCE: u64 = 1_000_000;

/// All by git folder, but for the locks.
#[derive(Default)]
pub struct GitTracker {
    /// `None` where the host's git cannot open it, so that its files are saved as files.
    readers: HashMap<PathBuf, Option<ValueReader>>,
    /// The lock files that the session holds, and since when.
    pub(super) locks: HashMap<PathBuf, Time>,
    pub(super) locked_stashes: HashMap<PathBuf, Vec<ReflogEntry>>,
    /// What is not yet packed.
    replaced: HashMap<PathBuf, Replaced>,
    packed: HashMap<PathBuf, HashSet<RawId>>,
    pub(crate) first_heads: HashMap<PathBuf, Option<RawId>>,
    pub(crate) first_stashes: HashMap<PathBuf, Vec<ReflogEntry>>,
    /// The latest thing that makes an undo less sure.
    pub failure: Option<Error>,
}

/// All that packing needs, so that it can be done with the journal unlocked.
pub(super) struct PackRequest {
    git: HostGit,
    replaced: Replaced,
    known: HashSet<RawId>,
    content: Arc<Content>,
    cap: u64,
}

impl GitTracker {
    pub(super) fn wants_objects(&self) -> bool {
        !self.replaced.is_empty()
    }

    pub fn holds_a_lock(&self) -> bool {
        self.locks.keys().any(|lock| nofollow::is_there(lock))
    }

    fn note(&mut self, folder: &Path, head: &Option<RawId>, change: &GitChange) {
        self.first_heads.entry(folder.to_owned()).or_insert_with(|| head.clone());
        if let GitChange::Stash { old, .. } = change {
            self.first_stashes.entry(folder.to_owned()).or_insert_with(|| old.clone());
        }
        self.replaced.entry(folder.to_owned()).or_default().add(change, head.as_ref());
    }
}

impl PackRequest {
    pub(super) fn pack(&self) -> io::Result<Vec<Saved>> {
        let packs = self.git.pack(&self.replaced, &self.known, self.cap)?;
        packs.iter().map(|pack| self.content.take_file("pack".as_ref(), pack, &pack.metadata()?, self.cap)).collect()
    }
}

impl Journal {
    pub(super) fn value_reader(&mut self, folder: &Path) -> Option<&mut ValueReader> {
        let open = || {
            let advice =
                "Its state was saved file by file, so an undo asks wherever someone else has used git there since.";
            let tell = |cause| self.git.failure = Some(failed("run the host's git in", folder)(cause).advising(advice));
            ValueReader::of(self.scope.repository_of(folder)).map_err(tell).ok()
        };
        self.git.readers.entry(folder.to_owned()).or_insert_with(open).as_mut()
    }

    /// Call this before they are made. One that then is not made does no harm.
    pub(crate) fn record_git(&mut self, folder: &Path, changes: Vec<GitChange>) -> io::Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        self.begin_change()?;
        let head = self.value_reader(folder).and_then(ValueReader::head);
        for change in changes {
            self.git.note(folder, &head, &change);
            let record = Record::Git { folder: folder.into(), time: self.now(), head: head.clone(), change };
            self.files()?.records.push(&record)?;
        }
        self.has_changes = true;
        self.files()?.records.flush()
    }

    pub(crate) fn sync(&mut self) -> io::Result<()> {
        self.files()?.sync()
    }

    pub(super) fn wanted_objects(&mut self) -> Vec<PackRequest> {
        let replaced = std::mem::take(&mut self.git.replaced);
        let request = |(folder, replaced): (PathBuf, Replaced)| {
            let git = self.value_reader(&folder)?.git.clone();
            let packed = self.git.packed.entry(folder).or_default();
            let known = packed.clone();
            packed.extend(replaced.commits().cloned());
            Some(PackRequest {
                git,
                replaced,
                known,
                content: Arc::clone(&self.files.as_ref()?.content),
                cap: self.cap / 2,
            })
        };
        replaced.into_iter().filter_map(request).collect()
    }

    pub(super) fn add_packs(&mut self, request: PackRequest, packs: io::Result<Vec<Saved>>) {
        let folder = &request.git.repository.own;
        // If the session has removed or moved the repository, all its objects are saved as files.
        if self.files.is_none() || self.first.contains_key(&folder.join("HEAD")) {
            return;
        }
        let add = |pack| self.files()?.records.write(&Record::Pack { folder: folder.into(), pack });
        if let Err(cause) = packs.and_then(|packs| packs.into_iter().try_for_each(add)) {
            let advice = "An undo of git's state may fail once `git gc` has removed them.";
            self.git.failure = Some(failed("keep the replaced objects of", folder)(cause).advising(advice));
        }
    }

    /// No process of the session is left, so those that it held would stop every later git.
    pub(super) fn release_locks(&mut self) {
        for (lock, taken) in std::mem::take(&mut self.git.locks) {
            let made = nofollow::status(&lock).ok().flatten().map(|status| match status.created() {
                Ok(born) => time_of(born),
                Err(_) => FileStamp::of(&status).time(),
            });
            if made.is_some_and(|made| made.abs_diff(taken) < LOCK_TOLERANCE) {
                // If it stays, git names it.
                let _ = nofollow::remove(&lock, false);
            }
        }
    }

    /// For a record that is read back after a crash.
    pub(super) fn replay_git(&mut self, record: &Record) {
        match record {
            Record::Git { folder, time, head, change } => {
                self.git.note(folder.as_ref(), head, change);
                self.follow(*time);
                self.has_changes = true;
            }
            Record::Object(path) => drop(self.first.entry(path.into()).or_insert(None)),
            Record::Lock { path, time, is_held: true } => drop(self.git.locks.insert(path.into(), *time)),
            Record::Lock { path, .. } => drop(self.git.locks.remove(Path::new(path))),
            _ => {}
        }
    }
}
