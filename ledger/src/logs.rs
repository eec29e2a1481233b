//! The folder of logs: starting one, and finding and reading the others.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::Serialize;

use crate::key::SigningKey;
use crate::{Error, Event, Log, Record, Start, failed};

/// Above any record that Stockade writes: the kernel bounds a command, and the gate a request.
const MAX_LINE: u64 = 64 << 20;

/// Where the logs, their signing key and the proposals of one user are.
#[derive(Clone)]
pub struct Ledger {
    pub logs: PathBuf,
    pub key: PathBuf,
    pub proposals: PathBuf,
}

pub struct SessionLog {
    pub id: String,
    pub path: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LogState {
    Running,
    Ended,
    /// Stockade was killed, or the end of the log was cut off.
    Unfinished,
}

impl Ledger {
    pub fn within(state: &Path) -> Self {
        Self { logs: state.join("sessions"), key: state.join("log-key.json"), proposals: state.join("proposals.db") }
    }

    pub fn session(&self, id: &str) -> SessionLog {
        SessionLog { id: id.to_owned(), path: self.logs.join(format!("{id}.jsonl")) }
    }

    pub fn is_running(&self, session: &str) -> bool {
        self.session(session).is_running().unwrap_or(false)
    }

    /// Also if its log is there and cannot be opened, as when descriptors have run out.
    pub fn may_be_running(&self, session: &str) -> bool {
        let log = self.session(session);
        log.is_running().unwrap_or_else(|_| log.path.exists())
    }

    /// The latest session of this name, or else each whose id starts or ends so.
    pub fn matching(&self, wanted: &str) -> Result<Vec<SessionLog>, Error> {
        let mut sessions = self.sessions()?;
        let has_id = |session: &SessionLog| session.id.starts_with(wanted) || session.id.ends_with(wanted);
        let has_name =
            |session: &SessionLog| session.start().is_some_and(|(_, start)| start.name.as_deref() == Some(wanted));
        // A whole id spares reading every log.
        if !sessions.iter().any(|session| session.id == wanted)
            && let Some(named) = sessions.iter().rposition(has_name)
        {
            return Ok(vec![sessions.swap_remove(named)]);
        }
        sessions.retain(has_id);
        Ok(sessions)
    }

    /// Such as `20261225-203852-417-9f3a1c`: the time in UTC, so that ids sort by age.
    pub fn new_session_id() -> io::Result<String> {
        let now = crate::time::rfc3339(SystemTime::now());
        Ok(now.replace(['-', ':'], "").replace(['T', '.', 'Z'], "-") + &crate::random_hex(3)?)
    }

    pub fn begin(&self, session: &str, start: Start, limit: u64) -> Result<Log, Error> {
        let key = SigningKey::load_or_create(&self.key)?;
        Log::create(self.session(session).path, session.to_owned(), key, start, limit)
    }

    /// Oldest first.
    pub fn sessions(&self) -> Result<Vec<SessionLog>, Error> {
        let entries = match fs::read_dir(&self.logs) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.and_then(Iterator::collect::<io::Result<Vec<_>>>).map_err(failed("list", &self.logs))?,
        };
        let mut sessions: Vec<_> = entries.iter().filter_map(|entry| SessionLog::at(&entry.path())).collect();
        sessions.sort_by(|one, other| one.id.cmp(&other.id));
        Ok(sessions)
    }
}

impl SessionLog {
    fn at(path: &Path) -> Option<Self> {
        Some(Self { id: path.file_name()?.to_str()?.strip_suffix(".jsonl")?.to_owned(), path: path.to_owned() })
    }

    /// Each line, with its line feed if it has one.
    pub fn lines(&self) -> Result<impl Iterator<Item = Result<Vec<u8>, Error>>, Error> {
        self.lines_from(0)
    }

    /// Likewise, from the line that starts at this byte.
    pub fn lines_from(&self, offset: u64) -> Result<impl Iterator<Item = Result<Vec<u8>, Error>>, Error> {
        let mut reader = BufReader::new(self.open()?);
        reader.seek(SeekFrom::Start(offset)).map_err(failed("read", &self.path))?;
        Ok(std::iter::from_fn(move || {
            let mut line = Vec::new();
            let read = reader.by_ref().take(MAX_LINE).read_until(b'\n', &mut line);
            read.map(|length| (length > 0).then_some(line)).map_err(failed("read", &self.path)).transpose()
        }))
    }

    /// Those that can be read. `verify` speaks of the rest.
    pub fn records(&self) -> Result<impl Iterator<Item = Record>, Error> {
        Ok(self.lines()?.map_while(Result::ok).filter_map(|line| serde_json::from_slice(&line).ok()))
    }

    /// The first record and its time, unless the log is damaged there.
    pub fn start(&self) -> Option<(String, Start)> {
        match serde_json::from_slice(&self.lines().ok()?.next()?.ok()?).ok()? {
            Record { time, event: Event::Start(start), .. } => Some((time, start)),
            _ => None,
        }
    }

    /// With the exit status of a session that has ended. Nothing is verified here.
    pub fn state(&self) -> Result<(LogState, Option<u8>), Error> {
        let running = self.is_running()?;
        let file = self.open()?;
        let mut tail = [0; 1024];
        let read = file.metadata().and_then(|status| file.read_at(&mut tail, status.len().saturating_sub(1024)));
        let last =
            tail[..read.map_err(failed("read", &self.path))?].trim_ascii_end().rsplit(|&byte| byte == b'\n').next();
        Ok(match serde_json::from_slice(last.unwrap_or_default()) {
            Ok(Record { event: Event::End(end), .. }) => (LogState::Ended, Some(end.status)),
            _ if running => (LogState::Running, None),
            _ => (LogState::Unfinished, None),
        })
    }

    pub(crate) fn is_running(&self) -> Result<bool, Error> {
        Ok(matches!(self.open()?.try_lock_shared(), Err(fs::TryLockError::WouldBlock)))
    }

    fn open(&self) -> Result<File, Error> {
        File::open(&self.path).map_err(failed("read", &self.path))
    }
}
