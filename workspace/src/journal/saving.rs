//! What the journal does before each change: it saves what is about to be lost, and tells whose work that is.

use std::collections::HashSet;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use super::file_stamp::time_of;
use super::record::{Author, Record};
use super::{FileKind, FileStamp, Fingerprint, Journal, Saved, SnapshotEntry, State, identity};
use crate::nofollow;

/// A build removes thousands of files that it has just made. The kernel has not put those on the disk either.
const FRESH_FILE: Duration = Duration::from_secs(5);
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    /// Nothing is there yet.
    Make,
    /// Its content stays, unless the process goes on to write over it.
    Edit,
    /// It is emptied, removed or renamed.
    Replace,
}

/// Whose content a file has.
pub enum ContentOrigin {
    /// It is someone else's, as it is now.
    Untouched,
    Own,
    /// The session has changed or moved someone else's file, which was like this.
    Changed(Saved),
}

/// A path that the session has changed.
pub struct Tracked {
    /// As its latest change found it, or once that is settled as it left it.
    pub state: State,
    /// Whether an equal stamp proves that it is still so.
    pub is_reliable: bool,
    /// That of its latest change.
    pub checkpoint: u32,
    /// How many versions were kept under that checkpoint.
    pub versions: u32,
    /// The latest version that was not the session's.
    pub anothers: SnapshotEntry,
    /// Each that the session has left. An undo may bring any of them back.
    pub own: HashSet<Fingerprint>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Pending {
    /// The call is announced before it is made, so while the file has this stamp it may still be to come.
    pub stamp: Option<FileStamp>,
    /// The `version` that the call is to empty, remove or rename.
    doomed: Option<(u64, Option<SystemTime>)>,
    pub since: Instant,
    pub next_look: Instant,
}

impl Pending {
    pub fn new(status: Option<&Metadata>, effect: Effect) -> Self {
        let (doomed, now) = (status.filter(|_| effect == Effect::Replace).map(version), Instant::now());
        Self { stamp: status.map(FileStamp::of), doomed, since: now, next_look: now }
    }

    /// Whether `status` proves that the call is over. A new stamp alone does not, since the call may be half-way: a
    /// removal sets the change time before it takes the name, and a new file has its name before it has a writer.
    pub fn is_done_by(&self, status: Option<&Metadata>) -> bool {
        let may_be_half_way = |now: &Metadata| {
            self.doomed == Some(version(now)) || (self.stamp.is_none() && now.is_file() && now.len() == 0)
        };
        status.map(FileStamp::of) != self.stamp && !status.is_some_and(may_be_half_way)
    }
}

/// An inode, and for a file the time of its content.
fn version(status: &Metadata) -> (u64, Option<SystemTime>) {
    (status.ino(), status.modified().ok().filter(|_| status.is_file()))
}

impl Journal {
    /// Call this before `path` is changed.
    pub fn save(&mut self, path: &Path, effect: Effect) -> io::Result<()> {
        // Its other names change with it. Git never changes an object.
        let shared = self
            .save_name(path, effect)?
            .filter(|status| status.is_file() && status.nlink() > 1 && !self.scope.is_gits(path));
        let names =
            shared.map(|status| self.hard_links.names(identity(&status), path, &self.scope)).unwrap_or_default();
        names.iter().filter(|name| *name != path).try_for_each(|name| self.save_name(name, Effect::Edit).map(drop))
    }

    /// Returns its status, if it is there and covered.
    fn save_name(&mut self, path: &Path, effect: Effect) -> io::Result<Option<Metadata>> {
        if !self.first.contains_key(path) && !self.scope.covers(path) {
            return Ok(None);
        }
        if path.ends_with(".gitignore") {
            self.scope.forget_scratch();
        }
        self.begin_change()?;
        let status = if effect == Effect::Make { None } else { nofollow::status(path)? };
        let stamp = status.as_ref().map(FileStamp::of);
        if self.continues_a_change(path, effect, stamp) {
            self.files()?.records.heartbeat()?;
        } else {
            let entry = self.entry_of(path, status.as_ref())?;
            let author = self.author_of(path, &entry)?;
            // So that someone else's version is always that of a checkpoint.
            if author == Author::Other
                && self.tracked.get(path).is_some_and(|tracked| tracked.checkpoint == self.checkpoints.number)
            {
                self.expect_checkpoint(None);
                self.begin_change()?;
            }
            self.record_before(path, entry, author)?;
        }
        self.pending.insert(path.to_owned(), Pending::new(status.as_ref(), effect));
        Ok(status)
    }

    /// Whether what is there is the session's own since this checkpoint, and not worth a version. Otherwise a large file
    /// would be saved again for each line that is added to it.
    fn continues_a_change(&self, path: &Path, effect: Effect, stamp: Option<FileStamp>) -> bool {
        let Some(tracked) = self.tracked.get(path).filter(|tracked| tracked.checkpoint == self.checkpoints.number)
        else {
            return false;
        };
        let loses_nothing = || effect != Effect::Replace || self.is_built(path);
        match self.pending.get(path) {
            Some(pending) => (pending.stamp == stamp && tracked.state.stamp() == stamp) || loses_nothing(),
            None => matches!(tracked.state, State::Seen(..)) && tracked.state.stamp() == stamp && loses_nothing(),
        }
    }

    pub(super) fn is_built(&self, path: &Path) -> bool {
        let is_generated = |relative| self.generated.reaches(relative, false);
        self.scope.objects_of(path).is_some() || self.scope.relative(path).is_some_and(is_generated)
    }

    fn entry_of(&mut self, path: &Path, status: Option<&Metadata>) -> io::Result<SnapshotEntry> {
        let Some(status) = status else { return Ok(None) };
        let is_current = |saved: &Saved| saved.stamp == Some(FileStamp::of(status));
        let known =
            self.tracked.get(path).filter(|tracked| tracked.is_reliable).and_then(|tracked| tracked.state.entry()?);
        if let Some(saved) = known.filter(is_current).or_else(|| self.doomed.remove(path)?.filter(is_current)) {
            return Ok(Some(saved));
        }
        let cap = self.cap;
        self.files()?.content.take(path, status, cap)
    }

    fn author_of(&mut self, path: &Path, entry: &SnapshotEntry) -> io::Result<Author> {
        let state = State::from(entry.clone());
        if self.pending.contains_key(path) {
            self.record_after(path, state, false)?;
            return Ok(if self.is_own(path, entry) { Author::Session } else { Author::Earlier });
        }
        Ok(match self.tracked.get(path) {
            None if self.unjudged.contains(path) => Author::Session,
            None => Author::Earlier,
            Some(_) if self.is_own(path, entry) => Author::Session,
            Some(tracked) if !tracked.state.is_same_as(&state) => Author::Other,
            Some(tracked) if matches!(tracked.state, State::Seen(..)) => Author::Session,
            Some(_) => Author::Earlier,
        })
    }

    pub(super) fn is_own(&self, path: &Path, entry: &SnapshotEntry) -> bool {
        self.tracked
            .get(path)
            .zip(entry.as_ref())
            .is_some_and(|(tracked, saved)| tracked.own.contains(&saved.fingerprint))
    }

    pub(super) fn record_before(&mut self, path: &Path, entry: SnapshotEntry, author: Author) -> io::Result<()> {
        // If a crash loses a new path in a folder of the session's own, a walk of that folder finds it.
        let can_wait = entry.is_none() && path.parent().is_some_and(|folder| self.has_made(folder));
        let record = Record::Before { path: path.into(), time: self.now(), entry, author };
        let records = &mut self.files()?.records;
        if can_wait { records.push(&record).and_then(|()| records.heartbeat()) } else { records.write(&record) }?;
        self.remember(record);
        Ok(())
    }

    pub(super) fn record_after(&mut self, path: &Path, state: State, is_reliable: bool) -> io::Result<()> {
        let record = Record::After { path: path.into(), state };
        self.files()?.records.push(&record)?;
        self.remember(record);
        if let Some(tracked) = self.tracked.get_mut(path) {
            tracked.is_reliable = is_reliable;
        }
        Ok(())
    }

    /// Brings the memory up to date with a record of a file, as it is written or read back after a crash.
    pub(super) fn remember(&mut self, record: Record) {
        match record {
            Record::Before { path, entry, author, .. } => {
                let (path, checkpoint) = (PathBuf::from(path), self.checkpoints.number);
                self.first.entry(path.clone()).or_insert_with(|| entry.clone());
                let anothers = entry.clone();
                let new = || Tracked {
                    state: State::Unknown,
                    is_reliable: false,
                    checkpoint,
                    versions: 0,
                    anothers,
                    own: HashSet::new(),
                };
                let tracked = self.tracked.entry(path).or_insert_with(new);
                if author == Author::Other {
                    tracked.anothers = entry.clone();
                }
                tracked.versions = if tracked.checkpoint == checkpoint { tracked.versions + 1 } else { 0 };
                (tracked.state, tracked.is_reliable, tracked.checkpoint) = (entry.into(), false, checkpoint);
            }
            Record::After { path, state } => {
                let Some(tracked) = self.tracked.get_mut(Path::new(&path)) else { return };
                if !tracked.state.is_same_as(&state) {
                    self.has_changes = true;
                    if let State::Saved(saved) = &state {
                        tracked.own.insert(saved.fingerprint.clone());
                    }
                }
                tracked.state = state;
            }
            _ => {}
        }
    }

    /// Call this before `from`, with all that it holds, is renamed. What `stays` is not saved.
    pub fn save_move(&mut self, from: &Path, to: &Path, stays: impl Fn(&Path) -> bool) -> io::Result<()> {
        nofollow::walk(from, |source, status| {
            if stays(source) {
                return Ok(false);
            }
            let target: PathBuf = to.iter().chain(source.strip_prefix(from).map_err(io::Error::other)?).collect();
            // It may be in a tracked folder that has a scratch folder's name.
            if self.scope.covers(source) && !self.scope.is_scratch(to) {
                self.scope.keep_covered(&target);
            }
            let is_covered = self.scope.covers(source) || self.scope.covers(&target);
            self.save(source, Effect::Replace)?;
            self.save(&target, Effect::Replace)?;
            if status.is_file() && status.nlink() > 1 {
                self.hard_links.expect(identity(status), [source, &target]);
            }
            let is_anothers = self.tracked.get(source).is_some_and(|tracked| tracked.anothers.is_some());
            let first = self.moved.remove(source).or_else(|| is_anothers.then(|| source.to_owned()));
            self.moved.extend(first.map(|first| (target, first)));
            Ok(is_covered)
        })
    }

    /// Call this before `file` gets the further name `path`, by which it can then be changed.
    pub fn save_link(&mut self, file: &Path, path: &Path) -> io::Result<()> {
        self.save(file, Effect::Edit).and_then(|()| self.save(path, Effect::Make))?;
        if let Some(status) = nofollow::status(file)? {
            self.hard_links.expect(identity(&status), [file, path]);
        }
        Ok(())
    }

    /// Call this before a command that may destroy these files. Each that can be saved is then on the disk.
    pub fn save_ahead(&mut self, files: &[(PathBuf, Metadata)]) -> io::Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        self.doomed.clear();
        self.settle_all()?;
        let (fresh, mut needs_sync) = (time_of(SystemTime::now() - FRESH_FILE), false);
        for (path, status) in files {
            let stamp = FileStamp::of(status);
            let known = self.tracked.get(path).filter(|tracked| tracked.state.stamp() == Some(stamp));
            let is_fresh = known.is_some_and(|tracked| tracked.anothers.is_none()) && stamp.time() > fresh;
            if is_fresh || self.is_built(path) {
                continue;
            }
            needs_sync = true;
            let is_saved = known.is_some_and(|tracked| matches!(tracked.state, State::Saved(_)));
            // If one cannot be saved, its change is refused, with the reason.
            if !is_saved && let Ok(Some(saved)) = self.entry_of(path, Some(status)) {
                self.files()?.records.push(&Record::Doomed { path: path.into(), saved: saved.clone() })?;
                self.doomed.extend(stamp.is_reliable().then(|| (path.clone(), Some(saved))));
            }
        }
        if needs_sync { self.files()?.sync() } else { Ok(()) }
    }

    /// Where the file at `path` was before the session moved it.
    pub fn first_path<'a>(&'a self, path: &'a Path) -> &'a Path {
        // If something has taken a file's place, the moved one is a backup, as `sed -i.bak` makes.
        self.moved.get(path).filter(|first| !nofollow::is_there(first)).map_or(path, PathBuf::as_path)
    }

    pub fn origin(&self, path: &Path) -> ContentOrigin {
        let status = self.tracked.contains_key(path).then(|| nofollow::status(path).ok()?).flatten();
        self.origin_of(path, status.as_ref())
    }

    /// With the file's present `status`.
    pub fn origin_of(&self, path: &Path, status: Option<&Metadata>) -> ContentOrigin {
        let Some(tracked) = self.tracked.get(path) else { return ContentOrigin::Untouched };
        if let Some(status) = status.filter(|status| !status.is_dir() && !self.pending.contains_key(path))
            && !(tracked.is_reliable && tracked.state.stamp() == Some(FileStamp::of(status)))
        {
            let now = State::at(path).unwrap_or(State::Unknown);
            if !now.is_same_as(&tracked.state) && !now.fingerprint().is_some_and(|now| tracked.own.contains(now)) {
                return ContentOrigin::Untouched;
            }
        }
        let moved =
            Some(self.first_path(path)).filter(|first| *first != path).and_then(|first| self.tracked.get(first));
        // Someone may have edited it at its new place.
        let is_edited = tracked.anothers.is_some() && self.has_made(path);
        match &moved.filter(|_| !is_edited).unwrap_or(tracked).anothers {
            Some(saved) if saved.fingerprint.kind != FileKind::Folder => ContentOrigin::Changed(saved.clone()),
            _ => ContentOrigin::Own,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;
    use std::time::Duration;

    use super::{Effect, Pending};

    #[test]
    fn a_call_that_may_be_half_way_is_not_taken_for_done() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        let is_done = |pending: Pending| pending.is_done_by(path.metadata().ok().as_ref());
        let next_tick = || std::thread::sleep(Duration::from_millis(20));

        let making = Pending::new(None, Effect::Make);
        fs::write(&path, "").unwrap();
        assert!(!is_done(making));
        fs::write(&path, "one").unwrap();
        assert!(is_done(making));

        let [editing, replacing] =
            [Effect::Edit, Effect::Replace].map(|effect| Pending::new(path.metadata().ok().as_ref(), effect));
        next_tick();
        // Only its change time moves, as in the middle of a removal.
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        assert!(is_done(editing) && !is_done(replacing));
        fs::write(&path, "two").unwrap();
        assert!(is_done(replacing));
        fs::remove_file(&path).unwrap();
        assert!(is_done(replacing));
    }
}
