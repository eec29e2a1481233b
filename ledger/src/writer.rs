//! Appends records to one session's log, each with the digest of the one before, and signs the last.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use crate::key::SigningKey;
use crate::log_head::LogHead;
use crate::{End, Error, Event, Record, Start, digest, failed};

/// In bytes.
const MAX_REASON: usize = 240;

pub struct Log {
    path: PathBuf,
    session: String,
    key: SigningKey,
    /// Locked for as long as the session runs, which tells a running session from a crashed one.
    file: File,
    log_head: LogHead,
    position: Mutex<WritePosition>,
    grown: Condvar,
    /// In bytes. Past it, only the end is written.
    limit: u64,
    followers: Mutex<Vec<Box<dyn Fn() + Send>>>,
}

/// Where a record starts.
#[derive(Clone, Copy, Default)]
pub struct LogPosition {
    pub seq: u64,
    /// In bytes.
    pub offset: u64,
}

struct WritePosition {
    seq: u64,
    digest: String,
    length: u64,
    ended: bool,
}

impl WritePosition {
    fn public(&self) -> LogPosition {
        LogPosition { seq: self.seq, offset: self.length }
    }
}

impl Log {
    pub(crate) fn create(
        path: PathBuf,
        session: String,
        key: SigningKey,
        start: Start,
        limit: u64,
    ) -> Result<Self, Error> {
        let open = || {
            let log_head = LogHead::create(&path, &session, &key)?;
            let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
            file.lock().map(|()| (log_head, file))
        };
        let (log_head, file) =
            open().inspect_err(|_| LogHead::remove(&path)).map_err(failed("create the log", &path))?;
        let position = Mutex::new(WritePosition { seq: 0, digest: digest(b""), length: 0, ended: false });
        let log = Self {
            path,
            session,
            key,
            file,
            log_head,
            position,
            grown: Condvar::new(),
            limit,
            followers: Mutex::default(),
        };
        log.append(Event::Start(start)).inspect_err(|_| log.discard())?;
        Ok(log)
    }

    /// For a session that never started. If this fails, the log shows as unfinished.
    pub fn discard(&self) {
        let _ = std::fs::remove_file(&self.path);
        LogHead::remove(&self.path);
    }

    /// `notify` is called after each further record.
    pub fn follow(&self, notify: impl Fn() + Send + 'static) {
        self.followers.lock().unwrap_or_else(PoisonError::into_inner).push(Box::new(notify));
    }

    /// Returns the record's `seq`.
    pub fn append(&self, event: Event) -> Result<u64, Error> {
        self.append_at(event).map(|position| position.seq)
    }

    pub fn append_at(&self, event: Event) -> Result<LogPosition, Error> {
        let mut position = self.position();
        let start = position.public();
        if position.length >= self.limit {
            let full = io::Error::other("it has reached its limit. Start a new session, or raise `log` under [limits]");
            return Err(failed("write the log", &self.path)(full));
        }
        let record = self.record(&position, event);
        self.write(&mut position, &record).map(|()| start).map_err(failed("write the log", &self.path))
    }

    pub fn next_position(&self) -> LogPosition {
        self.position().public()
    }

    /// Waits until the record `seq` is written, and returns the position after the last one. `None` if it never will be.
    pub fn await_record(&self, seq: u64) -> Option<LogPosition> {
        let waited = self.grown.wait_while(self.position(), |position| position.seq <= seq && !position.ended);
        Some(waited.unwrap_or_else(PoisonError::into_inner).public()).filter(|written| written.seq > seq)
    }

    pub fn sync(&self) -> Result<(), Error> {
        self.file.sync_data().map_err(failed("write the log", &self.path))
    }

    pub fn end(&self, status: u8, reason: Option<&str>) -> Result<(), Error> {
        // Readers find the end within the last KiB, even if each character of this is escaped.
        let reason = reason.map(|text| text[..text.floor_char_boundary(MAX_REASON)].replace(char::is_control, " "));
        let mut position = self.position();
        let end = |signature| Event::End(End { status, reason: reason.clone(), key: self.key.public(), signature });
        let mut record = self.record(&position, end(String::new()));
        record.event = end(self.key.sign(&serde_json::to_vec(&record).map_err(failed("sign the log", &self.path))?));
        self.write(&mut position, &record).map_err(failed("write the log", &self.path))?;
        position.ended = true;
        LogHead::remove(&self.path);
        Ok(())
    }

    fn position(&self) -> MutexGuard<'_, WritePosition> {
        self.position.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn record(&self, position: &WritePosition, event: Event) -> Record {
        let time = crate::time::rfc3339(SystemTime::now());
        Record { seq: position.seq, time, session: self.session.clone(), event, prev: position.digest.clone() }
    }

    fn write(&self, position: &mut WritePosition, record: &Record) -> io::Result<()> {
        if position.ended {
            return Err(io::Error::other("the session has ended"));
        }
        let status = self.file.metadata()?;
        if status.nlink() == 0 || status.len() != position.length {
            return Err(io::Error::other("it was removed or changed while the session ran"));
        }
        let mut line = serde_json::to_vec(record)?;
        let digest = digest(&line);
        line.push(b'\n');
        // Half a line would break the chain for the records that follow once there is room again.
        self.file.write_all_at(&line, position.length).inspect_err(|_| drop(self.file.set_len(position.length)))?;
        *position =
            WritePosition { seq: position.seq + 1, digest, length: position.length + line.len() as u64, ended: false };
        self.grown.notify_all();
        self.followers.lock().unwrap_or_else(PoisonError::into_inner).iter().for_each(|notify| notify());
        self.log_head.update(position.seq, &position.digest)
    }
}
