//! The tables that this session made. A plain CREATE TABLE fails if its table is there, so its success is the proof.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{Life, SearchPath, Statement};

const MOST_TABLES: usize = 100_000;

/// A name, and where it was looked for.
type Table = (String, String);

/// One connection's view of one user's tables in one database.
#[derive(Clone, Default)]
pub struct Tables {
    committed: Arc<Mutex<HashSet<Table>>>,
    temporary: HashSet<Table>,
    /// In the transaction that is open.
    tentative: Vec<(Table, Life)>,
    pub path: SearchPath,
    /// It is for trying a statement out, and changes nothing that others see.
    forgotten: Option<Vec<String>>,
}

impl Tables {
    /// For another connection of the same user to the same database.
    pub fn for_connection(&self, options: String) -> Self {
        Self { committed: Arc::clone(&self.committed), path: SearchPath::new(options), ..Self::default() }
    }

    pub fn on_trial(&self) -> Self {
        Self { forgotten: Some(Vec::new()), ..self.clone() }
    }

    fn committed(&self) -> MutexGuard<'_, HashSet<Table>> {
        self.committed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn is_own(&self, name: &str) -> bool {
        let table = (name.to_owned(), self.path.key());
        let is_forgotten = self.forgotten.iter().flatten().any(|other| shares_a_part(name, other));
        self.temporary.contains(&table)
            || self.tentative.iter().any(|(made, _)| *made == table)
            || (!is_forgotten && self.committed().contains(&table))
    }

    /// For a statement that is about to run.
    pub fn note(&mut self, statement: &Statement) {
        for name in &statement.unsettles {
            let is_kept = |(known, _): &Table| !shares_a_part(known, name);
            self.temporary.retain(is_kept);
            self.tentative.retain(|(table, _)| is_kept(table));
            match &mut self.forgotten {
                Some(forgotten) => forgotten.push(name.clone()),
                None => self.committed().retain(is_kept),
            }
        }
        for step in &statement.moves {
            self.path.note(step);
            self.temporary.clear();
        }
        if statement.rolls_back {
            self.tentative.clear();
            self.path.undo();
        }
        if statement.commits {
            self.path.end_transaction();
        }
        self.tentative.extend(statement.creates.clone().map(|(name, life)| ((name, self.path.key()), life)));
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
        for (table, life) in if is_in_transaction { Vec::new() } else { std::mem::take(&mut self.tentative) } {
            if life == Life::Temporary {
                self.temporary.insert(table);
            } else if self.committed().len() < MOST_TABLES {
                self.committed().insert(table);
            }
        }
    }
}

fn shares_a_part(name: &str, other: &str) -> bool {
    let last = other.rsplit('.').next().unwrap_or(other);
    name.split('.').any(|part| part == last)
}
