//! PostgreSQL: what each statement does.
//!
//! A statement is known by its first words, and then searched for all that could do more: a change nested in it, a
//! grant, or a function that reaches past the database. `lexer` makes sure that nothing hides in a string or a comment.

mod counts;
mod lexer;
mod names;
mod nested;
mod ownership;
mod search_path;
mod statement;

use profiles::{ResourceKind, Verb};

pub use self::counts::Count;
pub use self::ownership::Tables;
use self::search_path::Move;
pub use self::search_path::SearchPath;
use crate::Deed;

pub const LONGEST_QUERY: usize = 64 << 20;

/// The gate keeps statements that are not allowed outright under names that start like this.
pub const HELD_PREFIX: &str = "stockade_held_";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Effect {
    Read,
    /// An insert or an update.
    Change,
    /// To the schema.
    Migration,
    Deletion,
    Control,
    ReadsSecret,
    SetsSecret,
    /// It runs code that the gate cannot read.
    Opaque,
}

#[derive(Clone)]
struct Act {
    effect: Effect,
    operation: String,
    /// A table or another object. Empty for the whole database.
    target: String,
    /// It reaches no further than its target.
    is_contained: bool,
}

#[derive(Clone, Default)]
pub struct Statement {
    acts: Vec<Act>,
    counts: Vec<Count>,
    /// The table that it makes, and fails to make if that is there already.
    creates: Option<(String, Life)>,
    /// After it, these names may stand for other tables.
    unsettles: Vec<String>,
    moves: Vec<Move>,
    rolls_back: bool,
    pub commits: bool,
    /// It is a PREPARE, so the server can run it again unseen.
    pub prepares: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Life {
    Lasting,
    Temporary,
}

/// The statements of one query. An error says why one cannot be read.
pub fn parse(sql: &str) -> Result<Vec<Statement>, String> {
    lexer::statements(sql)?.iter().map(|tokens| statement::read(tokens, sql)).collect()
}

/// One database of one server, as `postgres://HOST:PORT/NAME`.
pub struct Database(pub String);

impl Database {
    fn deed(&self, operation: &str, verb: Verb, kind: ResourceKind, target: &str) -> Deed {
        let slash = if target.is_empty() { "" } else { "/" };
        Deed::new("postgres", operation, verb, kind, format!("{}{slash}{target:.500}", self.0))
    }

    pub fn connecting(&self) -> Deed {
        self.deed("connect", Verb::Read, ResourceKind::Database, "")
    }

    pub fn unread(&self, cause: &str) -> Deed {
        let remedy = format!("Mend the statement: {cause}.");
        self.deed("unread", Verb::Execute, ResourceKind::Database, "").at_tier(2).found("unread-statement", remedy)
    }

    /// Each statement sees the tables that those before it make, since it runs only if they succeed.
    pub fn deeds(&self, statements: &[Statement], tables: &mut Tables) -> Vec<Deed> {
        use ResourceKind::{Database, IamPolicy, Secret};
        let mut deeds: Vec<Deed> = Vec::new();
        for statement in statements {
            for Act { effect, operation, target, is_contained } in &statement.acts {
                let deed = |verb, kind| self.deed(operation, verb, kind, target);
                let deed = match effect {
                    Effect::Read => deed(Verb::Read, Database),
                    Effect::Change => deed(Verb::Write, Database).owned(tables.is_own(target)),
                    Effect::Migration => deed(Verb::Write, Database).at_tier(2).owned(tables.is_own(target)),
                    Effect::Deletion => deed(Verb::Delete, Database).owned(*is_contained && tables.is_own(target)),
                    Effect::Control => deed(Verb::Write, IamPolicy),
                    Effect::ReadsSecret => {
                        deed(Verb::Read, Secret).found("", "Ask a person to do this outside the session.")
                    }
                    Effect::SetsSecret => deed(Verb::Write, Secret),
                    Effect::Opaque => deed(Verb::Execute, Database).unknown(),
                };
                if deeds.last() != Some(&deed) {
                    deeds.push(deed);
                }
            }
            tables.note(statement);
        }
        deeds
    }
}

impl Statement {
    /// Whether it changes which tables are the session's own, so that the gate must see each run of it.
    pub fn is_tracked(&self) -> bool {
        self.creates.is_some() || !self.unsettles.is_empty() || self.moves_the_path()
    }

    pub fn moves_the_path(&self) -> bool {
        !self.moves.is_empty()
    }

    pub fn counts(&self) -> &[Count] {
        &self.counts
    }
}
