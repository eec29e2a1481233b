//! Appends to one session's log.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::SystemTime;

use crate::key::SigningKey;
use crate::witness::Witness;
use crate::{End, Error, Event, Record, Start, digest, failed};

pub struct Log {
    path: PathBuf,
    session: String,
    key: SigningKey,
    /// Locked for as long as the session runs, which tells a running session from a crashed one.
    file: File,
    witness: Witness,
    head: Mutex<Head>,
    /// In bytes. Past it, only the end is written.
    limit: u64,
    follower: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

struct Head {
    seq: u64,
    digest: String,
    length: u64,
    ended: bool,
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
            let witness = Witness::create(&path, &session, &key)?;
            let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
            file.lock().map(|()| (witness, file))
        };
        let (witness, file) =
            open().inspect_err(|_| Witness::remove(&path)).map_err(failed("create the log", &path))?;
        let head = Mutex::new(Head { seq: 0, digest: digest(b""), length: 0, ended: false });
        let log = Self { path, session, key, file, witness, head, limit, follower: OnceLock::new() };
        log.append(Event::Start(start)).inspect_err(|_| log.discard())?;
        Ok(log)
    }

    /// For a session that never started. If this fails, the log shows as unfinished.
    pub fn discard(&self) {
        let _ = std::fs::remove_file(&self.path);
        Witness::remove(&self.path);
    }

    /// `tell` is called after each further record.
    pub fn follow(&self, tell: impl Fn() + Send + Sync + 'static) {
        self.follower.get_or_init(|| Box::new(tell));
    }

    /// Returns the record's `seq`.
    pub fn append(&self, event: Event) -> Result<u64, Error> {
        let mut head = self.head();
        if head.length >= self.limit {
            let full = io::Error::other("it has reached its limit. Start a new session, or raise `log` under [limits]");
            return Err(failed("write the log", &self.path)(full));
        }
        let record = self.record(&head, event);
        self.write(&mut head, &record).map(|()| record.seq).map_err(failed("write the log", &self.path))
    }

    pub fn sync(&self) -> Result<(), Error> {
        self.file.sync_data().map_err(failed("write the log", &self.path))
    }

    pub fn end(&self, status: u8) -> Result<(), Error> {
        let mut head = self.head();
        let end = |signature| Event::End(End { status, key: self.key.public(), signature });
        let mut record = self.record(&head, end(String::new()));
        record.event = end(self.key.sign(&serde_json::to_vec(&record).map_err(failed("sign the log", &self.path))?));
        self.write(&mut head, &record).map_err(failed("write the log", &self.path))?;
        head.ended = true;
        Witness::remove(&self.path);
        Ok(())
    }

    fn head(&self) -> MutexGuard<'_, Head> {
        self.head.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn record(&self, head: &Head, event: Event) -> Record {
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        Record { seq: head.seq, time, session: self.session.clone(), event, prev: head.digest.clone() }
    }

    fn write(&self, head: &mut Head, record: &Record) -> io::Result<()> {
        if head.ended {
            return Err(io::Error::other("the session has ended"));
        }
        let status = self.file.metadata()?;
        if status.nlink() == 0 || status.len() != head.length {
            return Err(io::Error::other("it was removed or changed while the session ran"));
        }
        let mut line = serde_json::to_vec(record)?;
        let digest = digest(&line);
        line.push(b'\n');
        // Half a line would break the chain for the records that follow once there is room again.
        self.file.write_all_at(&line, head.length).inspect_err(|_| drop(self.file.set_len(head.length)))?;
        *head = Head { seq: head.seq + 1, digest, length: head.length + line.len() as u64, ended: false };
        self.follower.get().iter().for_each(|tell| tell());
        self.witness.note(head.seq, &head.digest)
    }
}
