//! The few single values that replicas share.

use crate::db::{Transaction, values};
use crate::error::Result;

/// As the last replica to start had it.
pub const URL: &str = "url";
pub const LINK_USED: &str = "link_used";
pub const DECISION_SEED: &str = "decision_seed";
pub const FEED_END: &str = "feed_end";
pub const FEED_EPOCH: &str = "feed_epoch";
pub const OTLP_CURSOR: &str = "otlp_cursor";
pub const OTLP_LEASE: &str = "otlp_lease";

pub fn get(db: &mut Transaction, name: &str) -> Result<Option<String>> {
    db.row("SELECT value FROM settings WHERE name = $1", values![name])?
        .map(|row| row.text("value").map(str::to_owned))
        .transpose()
}

pub fn set(db: &mut Transaction, name: &str, value: &str) -> Result<()> {
    db.run("INSERT INTO settings VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2", values![name, value])
}

/// Returns the value that stands.
pub fn set_once(db: &mut Transaction, name: &str, value: &str) -> Result<String> {
    db.run("INSERT INTO settings VALUES ($1, $2) ON CONFLICT DO NOTHING", values![name, value])?;
    db.one_row("SELECT value FROM settings WHERE name = $1", values![name])?.text("value").map(str::to_owned)
}
