//! Where one connection looks for a table's name, as far as its statements tell.

use std::sync::atomic::{AtomicU64, Ordering};

const MAX_MOVES: usize = 32;

static UNKNOWNS: AtomicU64 = AtomicU64::new(0);

/// A statement after which any name may stand for another table.
#[derive(Clone)]
pub(super) struct PathChange {
    /// One that has the same effect for good. `None` if its effect cannot be told.
    pub sql: Option<String>,
    /// It lasts for its transaction only.
    pub is_local: bool,
}

impl PathChange {
    pub const UNKNOWN: Self = Self { sql: None, is_local: false };
}

#[derive(Clone, Default)]
pub struct SearchPath {
    /// Those of the login.
    options: String,
    moves: Vec<PathChange>,
    /// How many of the moves are from transactions that have ended.
    settled: usize,
    /// Sets it apart from every other path, once it cannot be told.
    unknown: Option<u64>,
    /// It was changed for a statement that the server has yet to answer.
    is_unconfirmed: bool,
}

impl SearchPath {
    pub(super) fn new(options: String) -> Self {
        Self { options, ..Self::default() }
    }

    /// The statements that give a new connection the same path, if that can be told.
    pub fn statements(&self) -> Option<Vec<&str>> {
        self.moves.iter().map(|step| step.sql.as_deref()).collect::<Option<_>>().filter(|_| self.unknown.is_none())
    }

    /// Equal for two connections that came to their paths in the same way.
    pub fn history(&self) -> String {
        format!("{} {:?}", self.options, self.statements())
    }

    /// Equal only where a name stands for the same table.
    pub(super) fn key(&self) -> String {
        format!("{} {:?}", self.history(), self.unknown)
    }

    /// An escape, or a string that goes on in the next line, may spell it too.
    pub(super) fn names_temporary_schema(&self) -> bool {
        let options = self.options.replace('\\', "");
        let mut texts = self.moves.iter().filter_map(|step| step.sql.as_deref());
        options.to_lowercase().contains("pg_temp")
            || texts.any(|sql| sql.to_lowercase().contains("pg_temp") || sql.contains(['\\', '&', '\n', '\r']))
    }

    pub(super) fn record(&mut self, step: &PathChange) {
        if step.sql.is_none() || self.unknown.is_some() || self.moves.len() == MAX_MOVES {
            self.lose_track();
        }
        self.moves.push(step.clone());
        self.is_unconfirmed = true;
    }

    /// The server has answered. After an error, there is no telling which statements ran.
    pub(super) fn confirm(&mut self, has_failed: bool) {
        if std::mem::take(&mut self.is_unconfirmed) && has_failed {
            self.lose_track();
        }
    }

    pub(super) fn has_moved(&self) -> bool {
        !self.moves.is_empty() || self.unknown.is_some()
    }

    /// After a rollback, which may be to any savepoint, or after an error.
    pub(super) fn undo(&mut self) {
        if self.moves.len() > self.settled {
            self.lose_track();
        }
    }

    pub(super) fn end_transaction(&mut self) {
        if self.unknown.is_some() && self.moves.len() > self.settled {
            self.lose_track();
        }
        self.is_unconfirmed |= self.moves.len() > self.settled;
        self.moves.retain(|step| !step.is_local);
        self.settled = self.moves.len();
    }

    fn lose_track(&mut self) {
        // One move stays, for the end of the transaction to find.
        (self.moves, self.settled) = (vec![PathChange { sql: None, is_local: true }], 0);
        self.unknown = Some(UNKNOWNS.fetch_add(1, Ordering::Relaxed));
    }
}
