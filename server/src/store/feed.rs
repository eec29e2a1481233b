//! Every record of every session in one order, for a reader with a cursor.
//!
//! Uploads commit in any order, so a record gets its position only afterwards, under the one lock. A position that a
//! reader has passed is therefore never filled later.

use std::sync::Arc;

use serde::Serialize;
use serde_json::value::RawValue;

use super::{proposals, sessions};
use crate::db::{DatabasePool, SqlParameters, Transaction, settings, values};
use crate::error::{BadRequest, Result};

const SESSIONS_AT_ONCE: usize = 500;

/// A page ends after the record that takes it past this.
const MAX_BYTES: usize = 1 << 20;

#[derive(Serialize)]
pub struct FeedItem {
    pub project: String,
    pub sender: String,
    /// As it was written, so that its chain can be verified.
    pub record: Box<RawValue>,
}

#[derive(Serialize)]
pub struct FeedPage {
    pub items: Vec<FeedItem>,
    /// The cursor after these, also if there are none.
    pub next: String,
    pub has_more: bool,
}

pub async fn next_page(
    db: &Arc<DatabasePool>,
    project: Option<String>,
    cursor: Option<String>,
    limit: usize,
) -> Result<FeedPage> {
    let is_behind = db.read(|db| db.row("SELECT id FROM sessions WHERE fed < records LIMIT 1", &[])).await?.is_some();
    let is_still_behind = is_behind && db.write(extend).await?;
    let page = db.read(move |db| read(db, project.as_deref(), cursor.as_deref(), limit)).await?;
    Ok(FeedPage { has_more: page.has_more || is_still_behind, ..page })
}

/// Returns whether there may be more to add.
fn extend(db: &mut Transaction) -> Result<bool> {
    proposals::lock(db)?;
    let mut position = end(db)?;
    let unfed = "SELECT id, project, fed, records FROM sessions WHERE fed < records ORDER BY changed LIMIT $1";
    let rows = db.rows(unfed, values![SESSIONS_AT_ONCE as i64])?;
    for row in &rows {
        let (id, first, records) = (row.text("id")?, row.int("fed")?, row.int("records")?);
        position += records - first;
        db.run(
            "INSERT INTO feed VALUES ($1, $2, $3, $4, $5)",
            values![position, row.text("project")?, id, first, records - first],
        )?;
        db.run("UPDATE sessions SET fed = $2 WHERE id = $1", values![id, records])?;
    }
    settings::set(db, settings::FEED_END, &position.to_string())?;
    Ok(rows.len() == SESSIONS_AT_ONCE)
}

fn end(db: &mut Transaction) -> Result<i64> {
    Ok(settings::get(db, settings::FEED_END)?.and_then(|text| text.parse().ok()).unwrap_or(0))
}

/// After a restore, the positions past the backup's are given out again. A cursor from before goes back to there.
pub fn begin_epoch(db: &mut Transaction) -> Result<()> {
    proposals::lock(db)?;
    let start = end(db)?;
    settings::set(db, settings::FEED_EPOCH, &format!("{}-{start}", crate::db::now()))
}

/// A cursor is an epoch and a position.
fn parse(text: &str) -> Option<(i64, i64)> {
    let (epoch, position) = text.split_once('-')?;
    Some((epoch.parse().ok()?, position.parse().ok().filter(|position| *position >= 0)?))
}

fn read(db: &mut Transaction, project: Option<&str>, cursor: Option<&str>, limit: usize) -> Result<FeedPage> {
    let (epoch, epoch_start) = settings::get(db, settings::FEED_EPOCH)?.as_deref().and_then(parse).unwrap_or_default();
    let mut position = match cursor.map(parse) {
        None => 0,
        Some(Some((own, position))) if own != epoch => position.min(epoch_start),
        Some(Some((_, position))) if position <= end(db)? => position,
        Some(_) => return Err(BadRequest::FeedCursor.into()),
    };
    let mut parameters = SqlParameters::default();
    let within = project.map(|name| format!("AND feed.project = {}", parameters.add(name))).unwrap_or_default();
    let query = format!(
        "SELECT position, feed.project AS project, session, first, count, sender FROM feed JOIN sessions ON id = session
         WHERE position > {} {within} ORDER BY position LIMIT {}",
        parameters.add(position),
        limit + 1
    );
    let (mut items, mut bytes) = (Vec::new(), 0);
    for row in db.rows(&query, &parameters.0)? {
        let (last, count) = (row.int("position")?, row.int("count")?);
        position = position.max(last - count);
        let wanted = (limit - items.len()).min((last - position) as usize);
        let from = row.int("first")? + count - (last - position);
        let lines = if bytes < MAX_BYTES {
            sessions::lines(db, row.text("session")?, from as u64, wanted)?
        } else {
            Vec::new()
        };
        // The retention may have taken its end.
        let is_gone = lines.len() < wanted && bytes < MAX_BYTES;
        for line in lines {
            if bytes >= MAX_BYTES {
                break;
            }
            bytes += line.len();
            position += 1;
            items.push(FeedItem {
                project: row.text("project")?.into(),
                sender: row.text("sender")?.into(),
                record: RawValue::from_string(line)?,
            });
        }
        if position < last && !(is_gone && bytes < MAX_BYTES) {
            return Ok(FeedPage { items, next: format!("{epoch}-{position}"), has_more: true });
        }
        position = last;
    }
    Ok(FeedPage { items, next: format!("{epoch}-{position}"), has_more: false })
}
