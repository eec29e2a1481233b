//! Finishes a journal: at its session's end, or at a later start if that session crashed.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{fs, io};

use super::fingerprint::ContentId;
use super::record::{Author, Record, read_forward};
use super::saving::Pending;
use super::{Effect, Journal, JournalFiles, JournalHeader, Role, Snapshot, State, spare, stage, store, version1};
use crate::{Error, failed, nofollow};

/// In seconds. A session's last change lies at most this long after the time of its records.
const HEARTBEAT: i64 = 2;

impl Journal {
    /// The journal of a session that crashed. Fails with `WouldBlock` if that session is still running.
    pub(super) fn reopen(folder: PathBuf, id: &str) -> io::Result<Self> {
        let open = folder.with_extension("open");
        let (header, is_version_1) = JournalHeader::read(&open)?;
        // The lock of its own version comes before any file is made.
        let earlier = File::open(open.join(if is_version_1 { "entries" } else { "records" }))?;
        if is_version_1 {
            earlier.try_lock()?;
        }
        let mut files = JournalFiles::open(&open)?;
        // Its session may have ended just now, and let go of the lock.
        if open.join("records").metadata()?.ino() != files.records.file.metadata()?.ino() {
            return Err(io::ErrorKind::NotFound.into());
        }
        if is_version_1 {
            files.records.length = 0;
            files.records.file.set_len(0)?;
            version1::records(&open, &files.content)?.iter().try_for_each(|record| files.records.push(record))?;
            files.records.flush()?;
            files.records.file.set_modified(earlier.metadata()?.modified()?)?;
            header.save(&open)?;
        }
        let mut bytes = Vec::new();
        (&files.records.file).read_to_end(&mut bytes)?;
        let (records, length) = read_forward(&bytes, &files.content)?;
        files.records.length = length;
        let mut journal = Self { files: Some(files), ..Self::new(folder, id, header, u64::MAX) };
        journal.replay(records);
        Ok(journal)
    }

    fn replay(&mut self, records: Vec<Record>) {
        let mut befores = HashMap::new();
        for record in records {
            match &record {
                Record::Checkpoint { number, time, .. } => {
                    (self.checkpoints.number, self.checkpoints.last_time, self.checkpoints.began) =
                        (*number, *time, Some(Instant::now()));
                }
                Record::Before { path, time, entry, .. } => {
                    let path = PathBuf::from(path);
                    self.checkpoints.last_time = *time;
                    self.scope.keep_covered(&path);
                    self.doomed.remove(&path);
                    befores.insert(path.clone(), State::from(entry.clone()));
                    self.pending.insert(path, Pending::new(None, Effect::Make));
                }
                Record::After { path, .. } => drop(self.pending.remove(Path::new(path))),
                Record::Doomed { path, saved } => drop(self.doomed.insert(path.into(), Some(saved.clone()))),
                Record::Planned => {
                    let after = |(path, before): (PathBuf, State)| {
                        self.tracked.get(&path).map(|tracked| (path, before, tracked.state.clone()))
                    };
                    self.planned = std::mem::take(&mut befores).into_iter().filter_map(after).collect();
                }
                Record::End { .. } => self.has_changes = true,
                Record::Command(_) => self.doomed.clear(),
                _ => self.replay_git(&record),
            }
            self.remember(record);
        }
        // A plan that was cut short says how it would leave these, and has not begun on them.
        for path in befores.into_keys().filter(|_| self.header.role.is_planned()) {
            self.pending.insert(path, Pending::new(None, Effect::Make));
        }
    }

    /// For a crashed session. Enters what it had not yet written down, and returns a moment after its last sign of
    /// life. What changed later may be the user's doing.
    pub fn catch_up(&mut self) -> Result<i64, Error> {
        let open = self.open_folder();
        let mut catch_up = || {
            let records = &self.files()?.records;
            let until = records.file.metadata()?.mtime() + HEARTBEAT;
            records.file.set_len(records.length)?;
            self.enter_doomed()?;
            let is_top =
                |path: &&PathBuf| self.has_made(path) && !path.parent().is_some_and(|above| self.has_made(above));
            for top in Vec::from_iter(self.touched().filter(is_top).cloned()) {
                nofollow::walk(&top, |path, status| {
                    let was_last = (until - 2 * HEARTBEAT..=until).contains(&status.ctime());
                    (was_last && self.before(path).is_none()).then(|| self.save(path, Effect::Make)).transpose()?;
                    Ok(self.scope.covers(path))
                })?;
            }
            self.settle_for_good(Some(until))?;
            self.keep_time(until).map(|()| until)
        };
        io::Result::map_err(catch_up(), failed("read the journal", &open))
    }

    /// Should the recovery be cut short, the next try must come to the same moment.
    fn keep_time(&mut self, until: i64) -> io::Result<()> {
        self.files()?.records.file.set_modified(UNIX_EPOCH + Duration::from_secs((until - HEARTBEAT).unsigned_abs()))
    }

    /// The last command may have destroyed these, and a power failure the records of that. Their versions are listed, but
    /// an undo asks first, since it may as well have been someone else.
    fn enter_doomed(&mut self) -> io::Result<()> {
        let doomed: Snapshot = std::mem::take(&mut self.doomed);
        for (path, entry) in doomed {
            if !State::at(&path)?.is_same_as(&entry.clone().into()) {
                let before =
                    Record::Before { path: path.clone().into(), time: self.now(), entry, author: Author::Earlier };
                self.begin_change()?;
                self.files()?.records.push(&before)?;
                self.remember(before);
                self.pending.remove(&path);
                self.record_after(&path, State::Unknown, false)?;
            }
        }
        Ok(())
    }

    /// For a crashed session of Stockade's own: writes the rest of what it had planned, where nobody has changed that.
    /// Returns whether any was left.
    pub fn resume_plan(&mut self, until: Option<i64>) -> Result<bool, Error> {
        let is_unwritten = |(path, before, after): &(PathBuf, State, State)| {
            let is_cleared = |now: &State| now.is_absent() && !after.is_absent() && before.kind() != after.kind();
            // A file that keeps its inode is emptied, and then filled.
            let is_half_filled = || {
                let (Some(Some(saved)), Ok(Some(now))) = (after.entry(), nofollow::status(path)) else { return false };
                now.is_file()
                    && now.len() < saved.size
                    && before.kind() == after.kind()
                    && !nofollow::is_later(path, until)
            };
            !before.is_same_as(after)
                && State::at(path).is_ok_and(|now| now.is_same_as(before) || is_cleared(&now) || is_half_filled())
        };
        let mut changes = Vec::new();
        for (path, _, after) in std::mem::take(&mut self.planned).into_iter().filter(is_unwritten) {
            // Should the rest fail, the journal must not say that it was written.
            State::at(&path).and_then(|now| self.record_after(&path, now, false)).map_err(failed("read", &path))?;
            changes.extend(after.entry().map(|entry| (path, entry)));
        }
        changes.sort_by(|(one, _), (other, _)| one.cmp(other));
        self.restore(&changes, None).map(|_| !changes.is_empty())
    }

    /// A file that is known only by its stamp would count as someone else's once it had been restored or touched.
    fn hash_unread(&mut self) -> io::Result<()> {
        let is_unread = |state: &State| state.fingerprint().is_some_and(|known| known.content == ContentId::Unread);
        let unread = self.tracked.iter().filter(|(_, tracked)| is_unread(&tracked.state));
        let read = unread.filter_map(|(path, tracked)| {
            Some((path.clone(), State::at(path).ok().filter(|now| now.is_same_as(&tracked.state))?))
        });
        Vec::from_iter(read).into_iter().try_for_each(|(path, state)| self.record_after(&path, state, false))
    }

    /// Records how each path was left, unless it has changed after `until`. One that changed nothing is removed.
    pub fn finish(&mut self, until: Option<i64>) -> Result<(), Error> {
        let open = self.open_folder();
        let mut finish = || {
            let Some(files) = &self.files else { return Ok(()) };
            if self.header.role == Role::Run && files.is_unused() && spare::keep(&open).is_ok() {
                return Ok(());
            }
            if self.header.role == Role::Staged {
                stage::capture(self)?;
            }
            self.settle_for_good(until)?;
            self.hash_unread()?;
            self.release_locks();
            for request in self.wanted_objects() {
                let packs = request.pack();
                self.add_packs(request, packs);
            }
            if !self.has_changes {
                return store::remove(&open);
            }
            let time = until.map_or_else(|| self.now(), |until| (until + 1) * 1_000_000);
            self.files()?.records.write(&Record::End { time })?;
            if self.header.role == Role::Staged {
                // It is about to be the only copy.
                self.files()?.sync()?;
                stage::remove_layers(&open)?;
            }
            fs::rename(&open, &self.folder)
        };
        let finished = finish().map_err(failed("finish the journal", &open));
        self.pending.clear();
        self.files = None;
        finished
    }
}
