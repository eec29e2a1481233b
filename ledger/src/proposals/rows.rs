//! The SQL of the local store: reads and writes the rows of `schema.sql`, and decides nothing.

use std::time::{Duration, SystemTime};

use rusqlite::{Connection, OptionalExtension, Params, params};

use super::store::StoreError;
use super::{Proposal, ProposalMetadata, ProposalState, StoredPayload, machine};
use crate::time::unix_millis;

pub type Result<T> = std::result::Result<T, TransactionError>;

pub enum TransactionError {
    /// The file cannot be used, or holds what it should not. The transaction is rolled back.
    Database(Box<dyn std::error::Error + Send + Sync>),
    /// The file is well, and what was asked cannot be done.
    Refused(StoreError),
}

macro_rules! from {
    ($variant:ident: $($cause:ty),*) => {
        $(impl From<$cause> for TransactionError {
            fn from(cause: $cause) -> Self {
                Self::$variant(cause.into())
            }
        })*
    };
}
from!(Database: rusqlite::Error, serde_json::Error, std::io::Error, hex::FromHexError);
from!(Refused: StoreError, machine::TransitionError);

pub fn ids(db: &Connection, condition: &str, parameters: impl Params) -> Result<Vec<String>> {
    let mut statement = db.prepare(&format!("SELECT id FROM proposals WHERE {condition}"))?;
    Ok(statement.query_map(parameters, |row| row.get(0))?.collect::<rusqlite::Result<_>>()?)
}

pub fn select(db: &Connection, condition: &str, parameters: impl Params) -> Result<Vec<Proposal>> {
    ids(db, condition, parameters)?.iter().map(|id| load(db, id)).collect()
}

pub fn latest(db: &Connection, condition: &str, parameters: impl Params) -> Result<Option<Proposal>> {
    Ok(select(db, &format!("{condition} ORDER BY rowid DESC LIMIT 1"), parameters)?.pop())
}

/// The proposal for this call, whatever its headers, that may be under way or may have run.
pub fn in_doubt(db: &Connection, call: &str) -> Result<Option<Proposal>> {
    latest(db, "state IN ('executing', 'unknown') AND substr(call, 1, 64) = substr(?1, 1, 64)", [call])
}

/// Newest first, of those that were proposed before the one with the id `before`, if that is given.
pub fn same_target(
    db: &Connection,
    metadata: &ProposalMetadata,
    before: Option<&str>,
    state: Option<ProposalState>,
    limit: usize,
) -> Result<Vec<Proposal>> {
    let target @ (resource, workspace) = machine::target(metadata);
    let condition = "target = ?1 AND (?2 IS NULL OR workspace = ?2) AND (?3 IS NULL OR state = ?3)
        AND (?4 IS NULL OR rowid < (SELECT rowid FROM proposals WHERE id = ?4)) ORDER BY rowid DESC";
    let candidates = ids(db, condition, params![resource, workspace, state.map(|state| state.to_string()), before])?;
    let loaded = candidates.iter().map(|id| load(db, id));
    loaded.filter(|one| !one.as_ref().is_ok_and(|one| machine::target(&one.metadata) != target)).take(limit).collect()
}

pub fn load(db: &Connection, id: &str) -> Result<Proposal> {
    type Columns = (String, String, String, Option<String>, i64, Option<i64>);
    let query = "SELECT state, digest, facts, earlier, attempts, deadline FROM proposals WHERE id = ?1";
    let row = db.query_row(query, [id], |row| Columns::try_from(row)).optional()?;
    let (state, digest, metadata, earlier, attempts, deadline) =
        row.ok_or_else(|| StoreError::NotFound { id: id.to_owned(), server_message: None })?;
    let mut steps = db.prepare("SELECT step FROM steps WHERE proposal = ?1 ORDER BY rowid")?;
    let steps = steps.query_map([id], |row| row.get::<_, String>(0))?.map(|step| Ok(serde_json::from_str(&step?)?));
    Ok(Proposal {
        id: id.to_owned(),
        state: serde_json::from_value(state.into())?,
        digest,
        metadata: serde_json::from_str(&metadata)?,
        earlier,
        attempts: attempts.unsigned_abs(),
        deadline: deadline.map(|millis| SystemTime::UNIX_EPOCH + Duration::from_millis(millis.unsigned_abs())),
        steps: steps.collect::<Result<_>>()?,
        team: None,
    })
}

/// `None` once it has been deleted.
pub fn payload(db: &Connection, proposal: &Proposal) -> Result<Option<StoredPayload>> {
    let query = "SELECT facts, head, body FROM proposals JOIN payloads ON proposal = id WHERE id = ?1";
    let row: Option<(_, _, Vec<u8>)> = db.query_row(query, [&proposal.id], |row| row.try_into()).optional()?;
    let proposed = proposal.steps.first().map_or("", |step| &step.at);
    Ok(row.map(|(metadata, head, body)| StoredPayload::new(&proposal.id, proposed, metadata, head, &body)))
}

pub fn delete_payload(db: &Connection, id: &str) -> Result<()> {
    Ok(db.execute("DELETE FROM payloads WHERE proposal = ?1", [id]).map(drop)?)
}

pub fn insert(db: &Connection, (proposal, payload): (Proposal, StoredPayload)) -> Result<Proposal> {
    let Proposal { id, digest, metadata, earlier, .. } = &proposal;
    db.execute(
        "INSERT INTO proposals (id, state, digest, facts, earlier, workspace, target, call)
         VALUES (?1, 'pending', ?2, ?3, ?4, ?5, ?6, ?7)",
        params![id, digest, payload.metadata, earlier, metadata.workspace, metadata.action.resource, metadata.call],
    )?;
    db.execute("INSERT INTO payloads VALUES (?1, ?2, ?3)", params![id, payload.head, hex::decode(&payload.body)?])?;
    save(db, &proposal).map(|()| proposal)
}

/// Writes all that the state machine can change. Steps are only ever added.
pub fn save(db: &Connection, Proposal { id, state, attempts, deadline, steps, .. }: &Proposal) -> Result<()> {
    db.execute(
        "UPDATE proposals SET state = ?2, attempts = ?3, deadline = ?4 WHERE id = ?1",
        params![id, state.to_string(), attempts.cast_signed(), deadline.map(unix_millis)],
    )?;
    let stored: u32 = db.query_row("SELECT count(*) FROM steps WHERE proposal = ?1", [id], |row| row.get(0))?;
    for step in steps.iter().skip(stored as usize) {
        db.execute("INSERT INTO steps VALUES (?1, ?2)", [id, &serde_json::to_string(step)?])?;
    }
    Ok(())
}
