//! Checks a log's chain and signature, one line at a time.

use serde::Serialize;

use crate::key::SigningKey;
use crate::witness::Witness;
use crate::{Chain, Error, Event, Ledger, Session};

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

impl Ledger {
    pub fn verify(&self, session: &Session) -> Result<Verification, Error> {
        verify(session, || SigningKey::load(&self.key))
    }
}

fn verify(session: &Session, own_key: impl Fn() -> Result<SigningKey, Error>) -> Result<Verification, Error> {
    let running = session.is_running()?;
    let witness = if running { None } else { Witness::read(&session.path, &session.id, &own_key()?) };
    let mut chain = Chain::default();
    for line in session.lines()? {
        let (line, number) = (line?, chain.records + 1);
        let broken = |problem: &str| Ok(Verification::Broken { line: number, problem: problem.to_owned() });
        // A line with no line feed is still being written, or never was finished.
        let Some(line) = line.strip_suffix(b"\n").or(chain.has_ended.then_some(&line)) else { break };
        match chain.add(&session.id, line).map(|record| record.event) {
            Err(problem) => return broken(problem),
            Ok(Event::End(end)) if end.key != own_key()?.public() => {
                return broken("it is not signed with this installation's key");
            }
            Ok(_) if witness.as_ref().is_some_and(|(count, last)| *count == number && *last != chain.head) => {
                return broken("this record was changed");
            }
            Ok(_) => {}
        }
    }
    let records = chain.records;
    Ok(match (chain.has_ended, running) {
        (true, _) => Verification::Intact { records },
        (false, true) => Verification::Running { records },
        (false, false) if witness.is_some_and(|(count, _)| count <= records) => Verification::Unfinished { records },
        (false, false) => Verification::Broken { line: records + 1, problem: "the log was cut off here".into() },
    })
}
