//! The tables that this session made. A plain CREATE TABLE fails if its table is there, so its success is the proof.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{PathChange, Persistence, SearchPath, Statement};

const MAX_TABLES: usize = 100_000;

/// Stands for every name, among those that a statement unsettles.
pub(super) const EVERY_TABLE: &str = "*";
/// Likewise, for every name without a schema.
pub(super) const EVERY_BARE_NAME: &str = "*bare";

/// A name, and where it was looked for.
type TableKey = (String, String);

/// One connection's view of one user's tables in one database.
#[derive(Clone, Default)]
pub struct Tables {
    committed: Arc<Mutex<HashSet<TableKey>>>,
    /// A connection has left its search path in a pool, where any other may meet it.
    is_pool_disturbed: Arc<AtomicBool>,
    temporary: HashSet<TableKey>,
    /// In the transaction that is open.
    tentative: Vec<(TableKey, Persistence)>,
    pub path: SearchPath,
    /// It is for trying a statement out, and changes nothing that others see.
    forgotten: Option<Vec<String>>,
}

impl Tables {
    /// For another connection of the same user to the same database.
    pub fn for_connection(&self, options: String) -> Self {
        Self {
            committed: Arc::clone(&self.committed),
            is_pool_disturbed: Arc::clone(&self.is_pool_disturbed),
            path: SearchPath::new(options),
            ..Self::default()
        }
    }

    pub fn on_trial(&self) -> Self {
        Self { forgotten: Some(Vec::new()), ..self.clone() }
    }

    fn committed(&self) -> MutexGuard<'_, HashSet<TableKey>> {
        self.committed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn is_own(&self, name: &str) -> bool {
        self.life_of(name).is_some()
    }

    fn life_of(&self, name: &str) -> Option<Persistence> {
        let life = self.recorded_life_of(name)?;
        // The catalogs come first on every path. Temporary tables do too, unless the path gives them another place.
        let is_doubtful = name.starts_with("pg_")
            || self.path.names_temporary_schema()
            || (life == Persistence::Temporary && self.path.statements().is_none());
        (name.contains('.') || !is_doubtful).then_some(life)
    }

    fn recorded_life_of(&self, name: &str) -> Option<Persistence> {
        let table = (name.to_owned(), self.path.key());
        if self.temporary.contains(&table) {
            return Some(Persistence::Temporary);
        }
        let is_forgotten = self.is_pool_disturbed.load(Ordering::SeqCst)
            || self.forgotten.iter().flatten().any(|other| shares_a_part(name, other));
        // A temporary table hides a lasting one.
        let tentative = self.tentative.iter().filter(|(made, _)| *made == table).map(|(_, life)| *life);
        let committed = (!is_forgotten && self.committed().contains(&table)).then_some(Persistence::Lasting);
        tentative.chain(committed).max_by_key(|life| *life == Persistence::Temporary)
    }

    /// For a statement that may or may not be what runs next.
    pub fn record_uncertain(&mut self, statement: &Statement) {
        let mut moves = Vec::new();
        if statement.moves_the_path() || statement.commits || statement.rolls_back {
            moves.push(PathChange::UNKNOWN);
        }
        self.record(&Statement { creates: None, renames: None, moves, ..statement.clone() });
    }

    /// A pooler has taken the server's connection back, with its settings and its temporary tables.
    pub fn leave_connection(&mut self) {
        self.temporary.clear();
        if self.path.has_moved() {
            self.is_pool_disturbed.store(true, Ordering::SeqCst);
            self.path.record(&PathChange::UNKNOWN);
        }
    }

    /// For a statement that is about to run.
    pub fn record(&mut self, statement: &Statement) {
        let renamed = statement.renames.as_ref().and_then(|(old, new)| Some((new.clone(), self.life_of(old)?)));
        for name in &statement.unsettles {
            let is_kept = |(known, _): &TableKey| !shares_a_part(known, name);
            self.temporary.retain(is_kept);
            self.tentative.retain(|(table, _)| is_kept(table));
            match &mut self.forgotten {
                Some(forgotten) => forgotten.push(name.clone()),
                None => self.committed().retain(is_kept),
            }
        }
        for step in &statement.moves {
            self.path.record(step);
            self.temporary.clear();
        }
        if statement.rolls_back {
            self.tentative.clear();
            self.path.undo();
        }
        if statement.commits {
            self.path.end_transaction();
        }
        self.tentative
            .extend(statement.creates.clone().or(renamed).map(|(name, life)| ((name, self.path.key()), life)));
    }

    /// The server has answered all that was sent.
    pub fn settle(&mut self, has_failed: bool, is_in_transaction: bool) {
        if has_failed {
            self.tentative.clear();
            self.path.undo();
        }
        if !is_in_transaction {
            self.path.end_transaction();
        }
        self.path.confirm(has_failed);
        for (table, life) in if is_in_transaction { Vec::new() } else { std::mem::take(&mut self.tentative) } {
            if life == Persistence::Temporary {
                self.temporary.insert(table);
            } else if self.committed().len() < MAX_TABLES {
                self.committed().insert(table);
            }
        }
    }
}

fn shares_a_part(name: &str, other: &str) -> bool {
    let last = other.rsplit('.').next().unwrap_or(other);
    other == EVERY_TABLE
        || (other == EVERY_BARE_NAME && !name.contains('.'))
        || name.split('.').any(|part| part == last)
}
