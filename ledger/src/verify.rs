//! Checks a log's hash chain and signature, one line at a time: for `stockade verify`, and for a team's server.

use std::path::Path;

use serde::Serialize;

use crate::key::SigningKey;
use crate::log_head::LogHead;
use crate::{End, Error, Event, Ledger, Record, SessionLog, Start, digest, is_signature};

/// Why a line is not the next one of a log.
#[derive(Debug, thiserror::Error)]
pub enum ChainError {
    #[error("it follows the signed end")]
    AfterEnd,
    #[error("it is not a record")]
    NotARecord,
    #[error("a record was removed, added or moved here")]
    OutOfSequence,
    #[error("this record or the one before it was changed")]
    BrokenLink,
    #[error("it belongs to another session")]
    OtherSession,
    #[error("it needs a newer Stockade")]
    NewerVersion,
    #[error("a log has one start, at its top")]
    MisplacedStart,
    #[error("the signature does not match")]
    BadSignature,
}

/// The part of a log that has been checked so far.
#[derive(Clone)]
pub struct Chain {
    pub records: u64,
    /// The digest of the last of them.
    pub head: String,
    pub has_ended: bool,
}

impl Default for Chain {
    fn default() -> Self {
        Self { records: 0, head: digest(b""), has_ended: false }
    }
}

impl Chain {
    /// `line` has no line feed. An end must match its own key: whose key that is, the caller checks.
    pub fn add(&mut self, session: &str, line: &[u8]) -> Result<Record, ChainError> {
        if self.has_ended {
            return Err(ChainError::AfterEnd);
        }
        let record: Record = serde_json::from_slice(line).map_err(|_| ChainError::NotARecord)?;
        match &record.event {
            _ if record.seq != self.records => Err(ChainError::OutOfSequence),
            _ if record.prev != self.head => Err(ChainError::BrokenLink),
            _ if record.session != session => Err(ChainError::OtherSession),
            Event::Start(start) if start.version > Start::VERSION => Err(ChainError::NewerVersion),
            event if matches!(event, Event::Start(_)) != (self.records == 0) => Err(ChainError::MisplacedStart),
            Event::End(end) if !is_signed(line, end) => Err(ChainError::BadSignature),
            event => {
                *self =
                    Self { records: self.records + 1, head: digest(line), has_ended: matches!(event, Event::End(_)) };
                Ok(record)
            }
        }
    }
}

fn is_signed(line: &[u8], End { key, signature, .. }: &End) -> bool {
    is_signature(key, String::from_utf8_lossy(line).replacen(signature, "", 1).as_bytes(), signature)
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "result", rename_all = "lowercase")]
pub enum Verification {
    /// The chain is whole, and signed with the right key.
    Intact {
        records: u64,
    },
    /// The chain is whole so far.
    Running {
        records: u64,
    },
    /// Stockade was killed, and the chain holds all that it had written.
    Unfinished {
        records: u64,
    },
    Broken {
        line: u64,
        problem: String,
    },
}

impl Ledger {
    pub fn verify(&self, session: &SessionLog) -> Result<Verification, Error> {
        let (key, running) = (SigningKey::load(&self.key)?, session.is_running()?);
        let log_head = if running { None } else { LogHead::read(&session.path, &session.id, &key) };
        session.verify((&key.public(), "this installation's key"), running, log_head)
    }

    /// The one that verifies this installation's logs, in hex.
    pub fn public_key(&self) -> Result<String, Error> {
        Ok(SigningKey::load(&self.key)?.public())
    }
}

impl SessionLog {
    /// A copy of a log, from any machine and under any name. With no signed end, it counts as cut off.
    pub fn verify_copy(path: &Path, key: &str) -> Result<(String, Verification), Error> {
        let mut copy = Self { id: String::new(), path: path.into() };
        let first = copy.lines()?.next().transpose()?.and_then(|line| serde_json::from_slice::<Record>(&line).ok());
        copy.id = first.map(|record| record.session).unwrap_or_default();
        copy.verify((key, "that key"), false, None).map(|verification| (copy.id, verification))
    }

    /// `key` comes with its name, for a message.
    fn verify(
        &self,
        (key, name): (&str, &str),
        running: bool,
        log_head: Option<(u64, String)>,
    ) -> Result<Verification, Error> {
        let mut chain = Chain::default();
        for line in self.lines()? {
            let line = line?;
            let number = chain.records + 1;
            let broken = |problem: &str| Ok(Verification::Broken { line: number, problem: problem.to_owned() });
            // A line with no line feed is still being written, or never was finished.
            let Some(line) = line.strip_suffix(b"\n").or(chain.has_ended.then_some(&line)) else { break };
            match chain.add(&self.id, line).map(|record| record.event) {
                Err(problem) => return broken(&problem.to_string()),
                Ok(Event::End(end)) if !end.key.eq_ignore_ascii_case(key) => {
                    return broken(&format!("it is not signed with {name}"));
                }
                Ok(_) if log_head.as_ref().is_some_and(|(count, last)| *count == number && *last != chain.head) => {
                    return broken("this record was changed");
                }
                Ok(_) => {}
            }
        }
        let records = chain.records;
        Ok(match (chain.has_ended, running) {
            (true, _) => Verification::Intact { records },
            (false, true) => Verification::Running { records },
            (false, false) if log_head.is_some_and(|(count, _)| count <= records) => {
                Verification::Unfinished { records }
            }
            (false, false) => Verification::Broken { line: records + 1, problem: "the log was cut off here".into() },
        })
    }
}
