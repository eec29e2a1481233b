//! Reads the sessions and their records, and deletes those past the retention.

use ledger::wire::Page;
use serde::{Deserialize, Serialize};
use views::report::{Report, ReportBuilder};

use super::proposals::{self, OPEN, ProposalQuery};
use crate::access::Caller;
use crate::db::{SqlParameters, SqlRow, SqlValue, Transaction, values};
use crate::error::{Result, ServerError};

/// A report reads no more than these, latest first.
pub const SESSIONS_REPORTED: usize = 500;
const RECORDS_REPORTED: usize = 100_000;

const DELETED_AT_ONCE: i64 = 10_000;

#[derive(Serialize)]
pub struct StoredSession {
    pub id: String,
    pub project: String,
    #[serde(skip)]
    pub owner: String,
    pub sender: String,
    /// `started`, `command` and `workspace`.
    #[serde(flatten)]
    pub summary: serde_json::Value,
    pub records: u64,
    pub head: String,
    /// None until its signed end has come.
    pub status: Option<u8>,
    pub refused: i64,
    #[serde(skip)]
    pub unremarkable: i64,
    pub problem: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SessionQuery {
    pub project: Option<String>,
    pub cursor: Option<String>,
    pub limit: Option<usize>,
    /// Only those that have sent records from then on.
    #[serde(skip)]
    pub since: i64,
}

pub fn select(db: &mut Transaction, condition: &str, values: &[SqlValue]) -> Result<Vec<StoredSession>> {
    let session = |row: &SqlRow| {
        Ok(StoredSession {
            id: row.text("id")?.into(),
            project: row.text("project")?.into(),
            owner: row.text("owner")?.into(),
            sender: row.text("sender")?.into(),
            summary: row.json("summary")?,
            records: row.count("records")?,
            head: row.text("head")?.into(),
            status: row.int("status")?.try_into().ok(),
            refused: row.int("refused")?,
            unremarkable: row.int("unremarkable")?,
            problem: Some(row.text("problem")?).filter(|problem| !problem.is_empty()).map(str::to_owned),
        })
    };
    let columns = "id, project, owner, sender, head, problem, summary, records, status, refused, unremarkable";
    db.rows(&format!("SELECT {columns} FROM sessions WHERE {condition}"), values)?.iter().map(session).collect()
}

pub fn get(db: &mut Transaction, caller: &Caller, id: &str) -> Result<StoredSession> {
    let found =
        select(db, "id = $1", values![id])?.pop().filter(|session| caller.sees(&session.project, &session.owner));
    found.ok_or_else(|| ServerError::not_found("session", id))
}

/// Latest first: an id starts with its time.
pub fn list(db: &mut Transaction, caller: &Caller, listing: &SessionQuery) -> Result<Page<StoredSession>> {
    let mut parameters = SqlParameters::default();
    let limit = listing.limit.unwrap_or(100).clamp(1, SESSIONS_REPORTED);
    let scope = caller.scope(listing.project.as_deref(), &mut parameters);
    let beyond = listing.cursor.as_ref().map(|id| format!("AND id < {}", parameters.add(id))).unwrap_or_default();
    let since = parameters.add(listing.since);
    let found = select(
        db,
        &format!("{scope} {beyond} AND changed >= {since} ORDER BY id DESC LIMIT {}", limit + 1),
        &parameters.0,
    )?;
    Ok(super::paged(found, limit, |last| last.id.clone()))
}

pub fn lines(db: &mut Transaction, session: &str, from: u64, limit: usize) -> Result<Vec<String>> {
    let query = "SELECT line FROM records WHERE session = $1 AND seq >= $2 ORDER BY seq LIMIT $3";
    db.rows(query, values![session, from as i64, limit as i64])?
        .iter()
        .map(|row| Ok(row.text("line")?.into()))
        .collect()
}

pub fn report(db: &mut Transaction, caller: &Caller, project: Option<String>) -> Result<Report> {
    let listing = SessionQuery { project: project.clone(), limit: Some(SESSIONS_REPORTED), ..SessionQuery::default() };
    let mut builder = ReportBuilder::default();
    let mut logs = Vec::new();
    let mut left = RECORDS_REPORTED;
    for session in list(db, caller, &listing)?.items {
        // One flood must not crowd the other sessions out.
        let limit = left.min(RECORDS_REPORTED / 10);
        let query = "SELECT line FROM records WHERE session = $1 AND notable = 1 ORDER BY seq LIMIT $2";
        let rows = db.rows(query, values![&session.id, limit as i64])?;
        if !rows.is_empty() {
            left -= rows.len();
            builder.add_allowed(session.unremarkable as u64);
            logs.push((session.id, rows));
        }
    }
    for row in logs.iter().rev().flat_map(|(_, rows)| rows) {
        builder.add(row.text("line")?.as_bytes());
    }
    let mut report = builder.into_report(logs.len());
    let latest = proposals::search(
        db,
        caller,
        &ProposalQuery { project, newest_first: true, limit: Some(usize::MAX), ..ProposalQuery::default() },
    )?;
    let proposals = latest.items.iter().rev().map(|stored| &stored.proposal);
    proposals
        .filter(|proposal| logs.iter().any(|(id, _)| *id == proposal.metadata.session))
        .for_each(|proposal| report.add_proposal(proposal));
    Ok(report.finish())
}

/// A little of what has not changed since `then`. Returns whether there may be more.
pub fn delete_older(db: &mut Transaction, then: i64) -> Result<bool> {
    let ended = format!(
        "DELETE FROM proposals WHERE id IN (SELECT id FROM proposals WHERE changed < $1 AND NOT {OPEN} LIMIT 200) RETURNING id"
    );
    let proposals = db.rows(&ended, values![then])?;
    proposals
        .iter()
        .try_for_each(|row| db.run("DELETE FROM payloads WHERE proposal = $1", values![row.text("id")?]))?;
    // From its end, so that what is left is still a chain if its sender comes back.
    let shorten = "UPDATE sessions SET changed = changed WHERE changed < $1 AND id = (SELECT id FROM sessions WHERE changed < $1 LIMIT 1) RETURNING id, records";
    let Some(session) = db.row(shorten, values![then])? else { return Ok(!proposals.is_empty()) };
    let id = session.text("id")?;
    let kept = (session.int("records")? - DELETED_AT_ONCE).max(0);
    db.run("DELETE FROM records WHERE session = $1 AND seq >= $2", values![id, kept])?;
    match lines(db, id, kept.saturating_sub(1).max(0) as u64, 1)?.pop() {
        None => db.run("DELETE FROM sessions WHERE id = $1", values![id])?,
        Some(last) => db.run(
            "UPDATE sessions SET records = $2, head = $3, status = -1 WHERE id = $1",
            values![id, kept, ledger::digest(last.as_bytes())],
        )?,
    }
    Ok(true)
}
