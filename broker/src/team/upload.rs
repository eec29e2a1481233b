//! Sends logs to the server as they grow. The log itself is the queue, and the server says how much of it it has,
//! so nothing is lost or stored twice. A file in the outbox marks each log that the server may not have whole,
//! and names its sender.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use ledger::wire::Received;
use ledger::{Ledger, Log};
use tokio::sync::Notify;

use super::call::Call;
use super::{Ending, Failure, Team, keep};

/// Records gather for this long.
const PAUSE: Duration = Duration::from_millis(100);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);

/// How long the end of a session waits for each batch.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);
const BATCH_BYTES: usize = 1 << 20;

/// One log, and how far into it the server has it.
struct Cursor {
    session: String,
    reader: BufReader<File>,
    /// `None` until the server has said.
    sent: Option<u64>,
}

/// A session, and what came of sending its log.
pub type Sent = (String, Result<(), Failure>);

pub struct Upload {
    team: Arc<Team>,
    cursor: Arc<tokio::sync::Mutex<Cursor>>,
    tasks: [Ending; 2],
}

impl Team {
    fn outbox(&self) -> PathBuf {
        self.folder().join(format!("outbox-{}", self.settings.project()))
    }

    /// The marks of the logs that it has had, in case it loses them.
    fn archive(&self) -> PathBuf {
        self.folder().join(format!("sent-{}", self.settings.project()))
    }

    /// One that stays in the outbox costs a later session one call.
    fn mark_as_sent(&self, session: &str) {
        let _ = fs::create_dir_all(self.archive())
            .and_then(|()| fs::rename(self.outbox().join(session), self.archive().join(session)));
    }

    /// Also sends what earlier sessions have left.
    pub fn upload(self: &Arc<Self>, session: &str, log: &Log) -> Result<Upload, Failure> {
        keep(&self.outbox().join(session), self.speaker()?.as_bytes())?;
        let (cursor, has_grown) = (Arc::new(tokio::sync::Mutex::new(self.cursor(session)?)), Arc::new(Notify::new()));
        let (team, own, bell) = (Arc::clone(self), Arc::clone(&cursor), Arc::clone(&has_grown));
        log.follow(move || bell.notify_one());
        let follow = async move {
            loop {
                let sent = team.send_rest(&mut *own.lock().await).await;
                match sent {
                    Ok(()) => has_grown.notified().await,
                    Err(_) => tokio::time::sleep(PAUSE_AFTER_FAILURE).await,
                }
                tokio::time::sleep(PAUSE).await;
            }
        };
        let (team, runtime) = (Arc::clone(self), self.runtime()?);
        let earlier = runtime.spawn(async move { team.send_outbox().await });
        Ok(Upload {
            team: Arc::clone(self),
            cursor,
            tasks: [runtime.spawn(follow).abort_handle(), earlier.abort_handle()].map(Ending),
        })
    }

    /// With `all`, also those that the server has had.
    pub fn upload_earlier(self: &Arc<Self>, all: bool) -> Result<Vec<Sent>, Failure> {
        let ledger = Ledger::within(&self.state);
        for session in marks(&self.archive()).filter(|session| all && ledger.session(session).path.exists()) {
            keep(&self.outbox().join(&session), &fs::read(self.archive().join(&session)).map_err(unreadable)?)?;
        }
        self.wait_for(async |team| Ok(team.send_outbox().await))
    }

    async fn send_outbox(&self) -> Vec<Sent> {
        let (ledger, mut results) = (Ledger::within(&self.state), Vec::new());
        for session in marks(&self.outbox()).filter(|session| !ledger.is_running(session)).collect::<Vec<_>>() {
            let sent = match self.check_sender(&session).and_then(|()| self.cursor(&session)) {
                Ok(mut cursor) => self.send_rest(&mut cursor).await,
                Err(failure) => Err(failure),
            };
            // A log that is gone, or that the server has marked, will never go through.
            if matches!(sent, Ok(()) | Err(Failure::Answered { status: StatusCode::CONFLICT, .. }))
                || !ledger.session(&session).path.exists()
            {
                self.mark_as_sent(&session);
            }
            let is_away = matches!(sent, Err(Failure::Unreachable { .. }));
            results.push((session, sent));
            if is_away {
                break;
            }
        }
        results
    }

    fn check_sender(&self, session: &str) -> Result<(), Failure> {
        match fs::read_to_string(self.outbox().join(session)).map_err(unreadable)? {
            sender if sender == self.speaker()? => Ok(()),
            sender => Err(Failure::Local(format!("it ran as {sender}\nSend it as that one again."))),
        }
    }

    fn cursor(&self, session: &str) -> Result<Cursor, Failure> {
        let file = File::open(Ledger::within(&self.state).session(session).path).map_err(unreadable)?;
        Ok(Cursor { session: session.to_owned(), reader: BufReader::new(file), sent: None })
    }

    async fn send_rest(&self, cursor: &mut Cursor) -> Result<(), Failure> {
        let route = self.in_project(&format!("sessions/{}/records", cursor.session));
        let send = async |batch: Vec<u8>| {
            let call = Call {
                time_limit: SHUTDOWN_TIMEOUT,
                persistence: Duration::from_millis(500),
                ..Call::new(Method::POST, &route, batch)
            };
            self.send::<Received>(&call).await.map(|received| received.records)
        };
        loop {
            // It stays unknown if this fails or is cut short.
            let from = match cursor.sent.take() {
                Some(sent) => sent,
                // The server's last record goes again, so that it sees if that has been changed here.
                None => cursor.go_to(send(Vec::new()).await?.saturating_sub(1))?,
            };
            let (batch, count) = cursor.next_batch().map_err(unreadable)?;
            let stored = if count == 0 { from } else { send(batch).await? };
            cursor.sent = Some(from + count).filter(|sent| *sent <= stored);
            if count == 0 {
                return Ok(());
            }
        }
    }
}

impl Cursor {
    fn go_to(&mut self, record: u64) -> Result<u64, Failure> {
        self.reader.rewind().map_err(unreadable)?;
        for _ in 0..record {
            if self.reader.skip_until(b'\n').map_err(unreadable)? == 0 {
                let message = "the log here is shorter than the server's copy\nThe server keeps its own.".into();
                return Err(Failure::Answered { status: StatusCode::CONFLICT, message });
            }
        }
        Ok(record)
    }

    /// Whole lines only, and how many.
    fn next_batch(&mut self) -> std::io::Result<(Vec<u8>, u64)> {
        let (mut batch, mut count) = (Vec::new(), 0);
        while batch.len() < BATCH_BYTES {
            let length = self.reader.read_until(b'\n', &mut batch)?;
            if length == 0 || !batch.ends_with(b"\n") {
                batch.truncate(batch.len() - length);
                self.reader.seek_relative(-(length as i64))?;
                break;
            }
            count += 1;
        }
        Ok((batch, count))
    }
}

impl Upload {
    /// Once the log has its end. After a failure it stays in the outbox.
    pub fn finish(self) -> Result<(), Failure> {
        let Self { team, cursor, tasks: [following, _earlier] } = self;
        drop(following);
        team.wait_for(async move |team| {
            let cursor = &mut *cursor.lock().await;
            team.send_rest(cursor).await?;
            team.mark_as_sent(&cursor.session);
            // Short sessions would otherwise never get to the end of those.
            let _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, team.send_outbox()).await;
            Ok(())
        })
    }
}

fn marks(folder: &Path) -> impl Iterator<Item = String> + use<> {
    let names = fs::read_dir(folder).into_iter().flatten().flatten();
    names.filter_map(|mark| mark.file_name().into_string().ok()).filter(|session| !session.starts_with('.'))
}

fn unreadable(cause: std::io::Error) -> Failure {
    Failure::Local(format!("cannot read the log: {cause}"))
}
