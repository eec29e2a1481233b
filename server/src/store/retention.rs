//! Deletes the logs and the ended proposals that are past the retention.

use super::proposals::OPEN;
use super::{counting, sessions};
use crate::db::{Transaction, values};
use crate::error::Result;

const RECORDS_AT_ONCE: u64 = 10_000;

/// A little of what has not changed since `then`. Returns whether there may be more.
pub fn delete_older(db: &mut Transaction, then: i64) -> Result<bool> {
    let ended = format!(
        "DELETE FROM proposals WHERE id IN (SELECT id FROM proposals WHERE changed < $1 AND NOT {OPEN} LIMIT 200) RETURNING id"
    );
    let proposals = db.rows(&ended, values![then])?;
    proposals
        .iter()
        .try_for_each(|row| db.run("DELETE FROM payloads WHERE proposal = $1", values![row.text("id")?]))?;
    let lock = "UPDATE sessions SET changed = changed
        WHERE changed < $1 AND id = (SELECT id FROM sessions WHERE changed < $1 AND (status >= 0 OR heard < $1) LIMIT 1) RETURNING id";
    let Some(row) = db.row(lock, values![then])? else { return Ok(!proposals.is_empty()) };
    let id = row.text("id")?;
    let Some(session) = sessions::find(db, id)? else { return Ok(true) };
    // From its end, so that what is left is still a chain if its sender comes back.
    let kept = session.records.saturating_sub(RECORDS_AT_ONCE);
    counting::remove(db, &session, kept)?;
    db.run("DELETE FROM records WHERE session = $1 AND seq >= $2", values![id, kept as i64])?;
    match sessions::lines(db, id, kept.saturating_sub(1), 1)?.pop() {
        None => {
            db.run("DELETE FROM feed WHERE session = $1", values![id])?;
            db.run("DELETE FROM sessions WHERE id = $1", values![id])?;
        }
        Some(last) => db.run(
            "UPDATE sessions SET records = $2, head = $3, status = -1, heard = 0 WHERE id = $1",
            values![id, kept as i64, ledger::digest(last.as_bytes())],
        )?,
    }
    Ok(true)
}
