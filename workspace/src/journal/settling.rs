//! What the journal does after each change: it records how the session left the file. Whatever differs from that later
//! is someone else's work, and can be told from the session's and merged.
//!
//! The watch hears of a call before it is made, and of no `write`. So a thread looks at each announced file within a few
//! milliseconds, and again until it has changed and no process has it open for writing.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use super::checkpoints::MAX_INTERVAL;
use super::content::Content;
use super::file_stamp::time_of;
use super::saving::Pending;
use super::{Effect, FileStamp, Journal, State};
use crate::{lock, nofollow};

const LOOK_INTERVAL: Duration = Duration::from_millis(2);
/// In a burst, a file is left this long, so that its stamp is reliable and a temporary one has gone.
const BUSY_DELAY: Duration = Duration::from_millis(15);
const MAX_LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// An announced call that has had no effect by then will have none.
const CALL_TIMEOUT: Duration = Duration::from_secs(1);
/// In microseconds. Where the kernel does not say whether a file is open, it counts as closed after this long.
const QUIET_FILE: u64 = 2_000_000;
/// A larger file is not merged, so it is saved only when it is about to be lost.
const MAX_SETTLED: u64 = 1 << 20;
/// Likewise, one that has changed this often since the checkpoint.
const MAX_VERSIONS: u32 = 50;
/// Git's values are left this long, so that one pack serves a whole command.
const PACK_DELAY: Duration = Duration::from_millis(30);
const BATCH: usize = 64;

/// A journal that several threads write, and the thread that settles it.
pub struct SharedJournal {
    pub journal: Mutex<Journal>,
    announced: Condvar,
    /// Held while objects are being packed.
    packing: Mutex<()>,
    started: Once,
}

/// All that a look needs, so that it can be made with the journal unlocked.
struct Look {
    path: PathBuf,
    pending: Pending,
    /// The most that it may save, if it is to save at all.
    room: Option<(Arc<Content>, u64)>,
}

struct Sight {
    state: State,
    is_reliable: bool,
    is_final: bool,
}

impl Look {
    /// Unless it `is_forced`, one that is not final is not made at all.
    fn make(&self, is_forced: bool) -> io::Result<Option<Sight>> {
        let Self { path, pending, room } = self;
        let status = nofollow::status(path)?;
        let stamp = status.as_ref().map(FileStamp::of);
        let has_happened = pending.is_done_by(status.as_ref()) || pending.since.elapsed() >= CALL_TIMEOUT;
        let file = status.as_ref().filter(|status| status.is_file()).map(|_| nofollow::reader(path)).transpose()?;
        let is_quiet = || stamp.is_some_and(|stamp| time_of(SystemTime::now()).abs_diff(stamp.time()) > QUIET_FILE);
        let is_closed = |file: &File| runtime::has_a_writer(file.as_fd()).map_or_else(is_quiet, |is_open| !is_open);
        let is_final = has_happened && file.as_ref().is_none_or(is_closed);
        if !is_final && !is_forced {
            return Ok(None);
        }
        let is_reliable = stamp.is_none_or(FileStamp::is_reliable);
        let state = match (&status, &file, room) {
            (None, ..) => State::Absent,
            (Some(_), Some(file), _) => {
                // It may have been written to since the first look, and closed.
                let status = file.metadata()?;
                let room = room.as_ref().filter(|_| status.len() <= MAX_SETTLED);
                let saved = room.and_then(|(content, cap)| content.take_file(path, file, &status, *cap).ok());
                saved.map_or_else(|| State::unread(&status), State::Saved)
            }
            (Some(status), None, Some((content, _))) => content.take(path, status, u64::MAX)?.into(),
            (Some(_), None, None) => State::at(path)?,
        };
        let is_reliable = (is_reliable && state.stamp() == stamp) || matches!(state, State::Seen(..));
        Ok(Some(Sight { state, is_reliable, is_final }))
    }
}

impl Journal {
    fn look_at(&self, path: &Path, pending: Pending) -> Look {
        let is_wanted =
            !self.is_built(path) && self.tracked.get(path).is_some_and(|tracked| tracked.versions < MAX_VERSIONS);
        // Half of the cap is kept for what is about to be lost.
        let room = self.files.as_ref().filter(|_| is_wanted).map(|files| (Arc::clone(&files.content), self.cap / 2));
        Look { path: path.to_owned(), pending, room }
    }

    fn take_sight(&mut self, Look { path, pending, .. }: &Look, sight: io::Result<Option<Sight>>) -> io::Result<()> {
        let Some(current) = self.pending.get_mut(path).filter(|current| *current == pending) else { return Ok(()) };
        let age = pending.since.elapsed();
        current.next_look = Instant::now() + (age / 4).clamp(LOOK_INTERVAL, MAX_LOOK_INTERVAL);
        match sight {
            Ok(Some(Sight { state, is_reliable, is_final })) => {
                if is_final {
                    self.pending.remove(path);
                }
                self.record_after(path, state, is_reliable)
            }
            // It may have gone in the middle of the look.
            Err(_) if age >= CALL_TIMEOUT => {
                self.pending.remove(path);
                self.record_after(path, State::Unknown, false)
            }
            Ok(None) | Err(_) => Ok(()),
        }
    }

    /// Records how each changed file is now, even one that is still open. Returns the length of the records.
    pub fn settle_all(&mut self) -> io::Result<u64> {
        for look in Vec::from_iter(self.pending.iter().map(|(path, pending)| self.look_at(path, *pending))) {
            self.take_sight(&look, look.make(true))?;
        }
        self.files.as_mut().map_or(Ok(0), |files| files.records.flush().map(|()| files.records.length))
    }

    /// An undo is about to change files. Returns those that the session may still write, for `follow_again`.
    pub fn stop_following(&mut self) -> Vec<PathBuf> {
        self.pending.drain().map(|(path, _)| path).collect()
    }

    pub fn follow_again(&mut self, paths: &[PathBuf]) -> io::Result<()> {
        self.expect_checkpoint(None);
        let is_open = |path: &&PathBuf| {
            nofollow::open_plain(path).is_ok_and(|(file, _)| runtime::has_a_writer(file.as_fd()) != Some(false))
        };
        paths.iter().filter(is_open).try_for_each(|path| self.save(path, Effect::Edit))
    }

    /// For when no process of the session is left. After a crash, what changed later than `until` may be anyone's.
    pub fn settle_for_good(&mut self, until: Option<i64>) -> io::Result<()> {
        for (path, pending) in std::mem::take(&mut self.pending) {
            let is_later = !self.restored.contains(&path) && !path.is_dir() && nofollow::is_later(&path, until);
            let sight = (!is_later).then(|| self.look_at(&path, pending).make(true).ok()?).flatten();
            self.record_after(&path, sight.map_or(State::Unknown, |sight| sight.state), false)?;
        }
        self.files.as_mut().map_or(Ok(()), |files| files.records.flush())
    }

    /// A file that stays open is changing with no call that the watch would hear of.
    fn follow_open_files(&mut self, looks: &[Look]) -> io::Result<()> {
        let has_moved = |look: &&Look| {
            let now = nofollow::status(&look.path).ok().flatten().map(|status| FileStamp::of(&status));
            self.pending.contains_key(&look.path)
                && self.tracked.get(&look.path).is_some_and(|tracked| tracked.state.stamp() != now)
        };
        if looks.iter().filter(|look| look.pending.since.elapsed() >= CALL_TIMEOUT).any(|look| has_moved(&look)) {
            self.files()?.records.heartbeat()?;
            if self.checkpoints.began.is_some_and(|began| began.elapsed() >= MAX_INTERVAL) {
                self.begin_checkpoint()?;
            }
        }
        Ok(())
    }
}

impl SharedJournal {
    pub fn new(journal: Journal) -> Arc<Self> {
        Arc::new(Self {
            journal: journal.into(),
            announced: Condvar::new(),
            packing: Mutex::new(()),
            started: Once::new(),
        })
    }

    pub fn lock(&self) -> MutexGuard<'_, Journal> {
        lock(&self.journal)
    }

    /// `announce` tells the journal of a change that the session is about to make.
    pub fn announce<T>(self: &Arc<Self>, announce: impl FnOnce(&mut Journal) -> T) -> T {
        let mut journal = self.lock();
        let was_idle =
            journal.checkpoints.last_change.is_none_or(|last| last.elapsed() >= LOOK_INTERVAL) || !journal.has_work();
        let began = Instant::now();
        let result = announce(&mut journal);
        // The call is made only now, however long it took to save all that it changes.
        if began.elapsed() >= BUSY_DELAY {
            journal
                .pending
                .values_mut()
                .filter(|pending| pending.since >= began)
                .for_each(|pending| pending.since = Instant::now());
        }
        if was_idle && journal.has_work() {
            let shared = Arc::clone(self);
            // With no thread, files are still settled at each checkpoint and at the end.
            self.started
                .call_once(|| drop(std::thread::Builder::new().name("journal".into()).spawn(move || shared.run())));
            self.announced.notify_one();
        }
        result
    }

    /// Brings the journal up to date at once. Returns the length of its records.
    pub fn settle(&self) -> io::Result<u64> {
        self.keep_objects();
        self.lock().settle_all()
    }

    /// Returns once the objects of each value that the session has replaced are in the journal.
    pub fn keep_objects(&self) {
        let _turn = lock(&self.packing);
        let wanted = self.lock().wanted_objects();
        for request in wanted {
            let packs = request.pack();
            self.lock().add_packs(request, packs);
        }
    }

    fn run(&self) {
        let mut journal = self.lock();
        loop {
            let now = Instant::now();
            let quiet = journal.checkpoints.last_change.map_or(Duration::MAX, |last| now - last);
            let is_due = |pending: &Pending| {
                pending.next_look <= now && (quiet >= LOOK_INTERVAL || now - pending.since >= BUSY_DELAY)
            };
            let due = journal.pending.iter().filter(|(_, pending)| is_due(pending));
            let due = Vec::from_iter(due.map(|(path, pending)| (path.clone(), *pending)));
            for batch in due.chunks(BATCH) {
                let looks = Vec::from_iter(batch.iter().map(|(path, pending)| journal.look_at(path, *pending)));
                drop(journal);
                let sights = Vec::from_iter(looks.iter().map(|look| look.make(false)));
                journal = self.lock();
                // What cannot be written now goes with the next record, whose change is refused if that fails.
                let _ = looks.iter().zip(sights).try_for_each(|(look, sight)| journal.take_sight(look, sight));
                let _ = journal.follow_open_files(&looks);
            }
            let _ = journal.files.as_mut().map(|files| files.records.flush());
            if journal.git.wants_objects() && quiet >= PACK_DELAY {
                drop(journal);
                self.keep_objects();
                journal = self.lock();
            }
            let next_look = journal.pending.values().map(|pending| pending.next_look).min();
            journal = match journal.git.wants_objects().then_some(now).or(next_look) {
                Some(next) => {
                    let pause = next.saturating_duration_since(Instant::now()).max(LOOK_INTERVAL);
                    self.announced.wait_timeout(journal, pause).unwrap_or_else(PoisonError::into_inner).0
                }
                None => self.announced.wait(journal).unwrap_or_else(PoisonError::into_inner),
            };
        }
    }
}

impl Journal {
    fn has_work(&self) -> bool {
        !self.pending.is_empty() || self.git.wants_objects()
    }
}
