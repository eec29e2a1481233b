//! Takes in a session's log as it grows. A record is stored only as the next of its chain, and is never replaced.

use ledger::{Chain, Event, Record};

use super::counting;
use super::sessions::{self, StoredSession};
use crate::access::Caller;
use crate::db::{Transaction, now, values};
use crate::error::{BadRequest, Forbidden, LogMismatch, Result, ServerError};

pub struct Ingested {
    /// In all, and of this batch.
    pub records: u64,
    pub added: u64,
    /// Why the rest was refused. The session is marked with it, so this is no failure of the transaction.
    pub problem: Option<LogMismatch>,
}

/// With no lines, it only says how many records there are.
pub fn ingest(db: &mut Transaction, caller: &Caller, project: &str, id: &str, text: &str) -> Result<Ingested> {
    let lines: Vec<&str> = text.split_terminator('\n').collect();
    if !lines.is_empty() {
        let row = values![id, project, &caller.id, &caller.name, now(), Chain::default().head];
        // This locks the row too.
        let claim = "INSERT INTO sessions (id, project, owner, sender, changed, summary, records, head, status, refused, problem)
            VALUES ($1, $2, $3, $4, $5, '{}', 0, $6, -1, 0, '') ON CONFLICT (id) DO UPDATE SET changed = $5";
        db.run(claim, row)?;
    }
    let mut session = match sessions::find(db, id)? {
        None => return Ok(Ingested { records: 0, added: 0, problem: None }),
        Some(session) if session.owner == caller.id && session.project == project => session,
        Some(session) if session.project != project => return Err(ServerError::not_found("session", id)),
        Some(_) => return Err(Forbidden::OtherSender.into()),
    };
    let before = session.records;
    let mut records = Vec::new();
    let first = lines.first().and_then(|line| serde_json::from_str::<serde_json::Value>(line).ok()?["seq"].as_u64());
    let first = first.unwrap_or(before);
    // After a restored backup. The sender goes back to what is here.
    if lines.is_empty() || first > before {
        return Ok(Ingested { records: before, added: 0, problem: None });
    }
    let (again, new) = lines.split_at(lines.len().min((before - first) as usize));
    let stored = sessions::lines(db, id, first, again.len())?;
    let mut problem = match again.iter().zip(&stored).position(|(sent, stored)| sent != stored) {
        Some(index) => Some(LogMismatch::Rewritten { seq: first + index as u64 }),
        None => extend(&mut session, new, &mut records).err(),
    };
    if let Some(problem) = problem.take_if(|_| session.records == 0) {
        return Err(BadRequest::NotALog(problem).into());
    }

    let rows = records.iter().zip(new).map(|(record, line)| values![id, record.seq as i64, 0, *line].into());
    db.insert("records", &Vec::from_iter(rows), "")?;
    let marked = session.problem.clone().or(problem.as_ref().map(ToString::to_string)).unwrap_or_default();
    db.run(
        "UPDATE sessions SET records = $2, head = $3, status = $4, problem = $5 WHERE id = $1",
        values![id, session.records as i64, &session.head, session.status.map_or(-1, i64::from), marked],
    )?;
    // Otherwise `counting::catch_up` comes to them.
    if session.counted == before {
        counting::add(db, &mut session, &records, records.len())?;
    }
    Ok(Ingested { records: session.records, added: session.records - before, problem })
}

/// Its machine says that it has gone, and has left no end.
pub fn mark_unfinished(db: &mut Transaction, caller: &Caller, id: &str) -> Result<()> {
    db.run(
        "UPDATE sessions SET beat = 'unfinished' WHERE id = $1 AND owner = $2 AND status < 0",
        values![id, &caller.id],
    )
}

/// `records` gets each line that continues the chain.
fn extend(session: &mut StoredSession, lines: &[&str], records: &mut Vec<Record>) -> Result<(), LogMismatch> {
    let mut chain = Chain { records: session.records, head: session.head.clone(), has_ended: session.status.is_some() };
    for line in lines {
        let record = chain
            .add(&session.id, line.as_bytes())
            .map_err(|cause| LogMismatch::BrokenChain { seq: session.records, cause })?;
        if let Event::End(end) = &record.event {
            session.status = Some(end.status);
        }
        records.push(record);
        session.records = chain.records;
        session.head.clone_from(&chain.head);
    }
    Ok(())
}
