//! Checks a log's chain and signature, one line at a time.

use aws_lc_rs::signature::{ED25519, UnparsedPublicKey};
use serde::Serialize;

use crate::key::SigningKey;
use crate::witness::Witness;
use crate::{End, Error, Event, Record, Session, Start, digest};

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "result", rename_all = "lowercase")]
pub enum Verification {
    /// The chain is whole, and signed by this installation.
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

pub fn verify(session: &Session, own_key: impl Fn() -> Result<SigningKey, Error>) -> Result<Verification, Error> {
    let running = session.is_running()?;
    let witness = if running { None } else { Witness::read(&session.path, &session.id, &own_key()?) };
    let (mut records, mut head, mut ended) = (0, digest(b""), false);
    for line in session.lines()? {
        let line = line?;
        let broken = |problem: &str| Ok(Verification::Broken { line: records + 1, problem: problem.to_owned() });
        if ended {
            return broken("it follows the signed end");
        }
        // A line with no line feed is still being written, or never was finished.
        let Some(line) = line.strip_suffix(b"\n") else { break };
        let Ok(record) = serde_json::from_slice::<Record>(line) else { return broken("it is not a record") };
        if record.seq != records {
            return broken("a record was removed, added or moved here");
        }
        if record.prev != head {
            return broken("this record or the one before it was changed");
        }
        if record.session != session.id {
            return broken("it belongs to another session");
        }
        match &record.event {
            Event::Start(start) if start.version > Start::VERSION => return broken("it needs a newer Stockade"),
            event if matches!(event, Event::Start(_)) != (records == 0) => {
                return broken("a log has one start, at its top");
            }
            Event::End(end) if end.key != own_key()?.public() => {
                return broken("it is not signed with this installation's key");
            }
            Event::End(end) if !is_signed(line, end) => return broken("the signature does not match"),
            event => ended = matches!(event, Event::End(_)),
        }
        (records, head) = (records + 1, digest(line));
        if witness.as_ref().is_some_and(|(count, last)| *count == records && *last != head) {
            return Ok(Verification::Broken { line: records, problem: "this record was changed".into() });
        }
    }
    Ok(match (ended, running) {
        (true, _) => Verification::Intact { records },
        (false, true) => Verification::Running { records },
        (false, false) if witness.is_some_and(|(count, _)| count <= records) => Verification::Unfinished { records },
        (false, false) => Verification::Broken { line: records + 1, problem: "the log was cut off here".into() },
    })
}

fn is_signed(line: &[u8], end: &End) -> bool {
    let (Ok(key), Ok(signature)) = (hex::decode(&end.key), hex::decode(&end.signature)) else { return false };
    let unsigned = String::from_utf8_lossy(line).replacen(&end.signature, "", 1);
    UnparsedPublicKey::new(&ED25519, key).verify(unsigned.as_bytes(), &signature).is_ok()
}
