//! Takes in a session's log as it grows. A record is stored only as the next of its chain, and is never replaced.

use std::collections::BTreeSet;

use ledger::{Chain, Event};
use policy::Verdict;
use serde_json::json;

use super::sessions::{self, StoredSession};
use crate::access::Caller;
use crate::db::{SqlParameters, Transaction, now, values};
use crate::error::{BadRequest, Forbidden, LogMismatch, Result, ServerError};

const ROWS_AT_ONCE: usize = 100;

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
        let claim = "INSERT INTO sessions VALUES ($1, $2, $3, $4, $5, '{}', 0, $6, -1, 0, 0, '') ON CONFLICT (id) DO UPDATE SET changed = $5";
        db.run(claim, row)?;
    }
    let mut session = match sessions::select(db, "id = $1", values![id])?.pop() {
        None => return Ok(Ingested { records: 0, added: 0, problem: None }),
        Some(session) if session.owner == caller.id && session.project == project => session,
        Some(session) if session.project != project => return Err(ServerError::not_found("session", id)),
        Some(_) => return Err(Forbidden::OtherSender.into()),
    };
    let before = session.records;
    let mut rows = Vec::new();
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
        None => extend(&mut session, new, &mut rows).err(),
    };
    if let Some(problem) = problem.take_if(|_| session.records == 0) {
        return Err(BadRequest::NotALog(problem).into());
    }

    for (chunk, start) in rows.chunks(ROWS_AT_ONCE).zip((before as i64..).step_by(ROWS_AT_ONCE)) {
        let mut parameters = SqlParameters::default();
        let id = parameters.add(id);
        let row = |(&(line, is_notable), seq): (&(&str, bool), i64)| {
            format!("({id}, {}, {}, {})", parameters.add(seq), parameters.add(is_notable), parameters.add(line))
        };
        let rows: Vec<_> = chunk.iter().zip(start..).map(row).collect();
        db.run(&format!("INSERT INTO records VALUES {}", rows.join(", ")), &parameters.0)?;
    }
    let StoredSession { summary, records, head, status, refused, unremarkable, .. } = &session;
    let status = status.map_or(-1, i64::from);
    let marked = session.problem.clone().or(problem.as_ref().map(ToString::to_string)).unwrap_or_default();
    db.run(
        "UPDATE sessions SET summary = $2, records = $3, head = $4, status = $5, refused = $6, unremarkable = $7, problem = $8 WHERE id = $1",
        values![id, summary.to_string(), *records as i64, head, status, *refused, *unremarkable, marked],
    )?;
    Ok(Ingested { records: *records, added: records - before, problem })
}

/// `rows` gets each line that continues the chain, and whether the report needs it.
fn extend<'t>(
    session: &mut StoredSession,
    lines: &[&'t str],
    rows: &mut Vec<(&'t str, bool)>,
) -> Result<(), LogMismatch> {
    let mut chain = Chain { records: session.records, head: session.head.clone(), has_ended: session.status.is_some() };
    let mut grants_used = BTreeSet::new();
    for line in lines {
        let record = chain
            .add(&session.id, line.as_bytes())
            .map_err(|cause| LogMismatch::BrokenChain { seq: session.records, cause })?;
        let is_notable = match record.event {
            Event::Start(start) => {
                let command = ledger::masked_start(&views::command_line(&start.command), 300);
                session.summary = json!({"started": format!("{:.24}", record.time), "command": command, "workspace": format!("{:.300}", start.workspace)});
                true
            }
            Event::Decision(decided) => {
                let verdict = decided.decision.verdict;
                let is_action = decided.is_the_sessions_own();
                let known = grants_used.len();
                grants_used.extend(decided.grants);
                let is_notable = verdict != Verdict::Allow || grants_used.len() > known;
                session.refused += i64::from(verdict == Verdict::Deny);
                session.unremarkable += i64::from(is_action && !is_notable);
                is_notable
            }
            Event::Grant(_) => true,
            Event::Omitted(omitted) => {
                session.refused = session.refused.saturating_add_unsigned(omitted.count);
                true
            }
            Event::End(end) => {
                session.status = Some(end.status);
                false
            }
            _ => false,
        };
        rows.push((line, is_notable));
        session.records = chain.records;
        session.head.clone_from(&chain.head);
    }
    Ok(())
}
