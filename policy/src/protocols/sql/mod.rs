//! PostgreSQL: what each statement does.
//!
//! A statement is known by its first words, and then searched for all that could do more: a change nested in it, a
//! grant, or a function that reaches past the database. `lexer` makes sure that nothing hides in a string or a comment.

mod counts;
mod definition;
mod functions;
mod lexer;
mod names;
mod nested;
mod ownership;
mod search_path;
mod settings;
mod statement;

use std::ops::Range;

use profiles::{ResourceKind, Verb};

pub use self::counts::Count;
pub use self::functions::function_by_oid;
pub use self::ownership::Tables;
use self::search_path::Move;
pub use self::search_path::SearchPath;
use crate::{Operation, OperationFinding};

pub const MAX_QUERY: usize = 64 << 20;

/// The names of the gate's own statements and portals start like this.
pub const HELD_PREFIX: &str = "stockade_held_";

/// The server tells names apart by no more bytes than this.
pub const MAX_NAME: usize = 63;

const EXECUTE: &str = "EXECUTE";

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
    operation_name: String,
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
    /// A table's old name and its new one.
    renames: Option<(String, String)>,
    moves: Vec<Move>,
    rolls_back: bool,
    pub commits: bool,
    /// Where it is in its query.
    pub span: Range<usize>,
    pub command: Option<Command>,
    /// Where it has the WRITE of a transaction's READ WRITE. A read-only connection must not pass that on.
    pub read_write: Vec<Range<usize>>,
    /// It calls no function, so it cannot write even in a transaction that may.
    pub is_inert: bool,
    /// SQL's PREPARE would take it.
    pub is_preparable: bool,
}

/// A statement that bears on the state of the protocol.
#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    Prepare(String),
    /// With where the name is in the query.
    Execute(String, Range<usize>),
    Deallocate(String),
    DeallocateAll,
    /// FETCH or MOVE, which also run a portal of that name.
    Fetch(String),
    CopyIn,
}

#[derive(Clone, Copy, PartialEq)]
enum Life {
    Lasting,
    Temporary,
}

/// The statements of one query. An error says why one cannot be read.
pub fn parse(sql: &str) -> Result<Vec<Statement>, String> {
    let (mut statements, mut is_in_body) = (Vec::new(), false);
    for tokens in lexer::statements(sql)? {
        let mut statement = statement::read(&tokens, sql)?;
        // The END of a function's body ends no transaction.
        if is_in_body && names::starts(&tokens, "end") {
            (statement.commits, is_in_body) = (false, false);
        }
        is_in_body |= definition::opens_body(&tokens);
        statements.push(statement);
    }
    Ok(statements)
}

/// One database of one server, as `postgres://HOST:PORT/NAME`.
pub struct Database(pub String);

impl Database {
    fn operation(&self, operation_name: &str, verb: Verb, kind: ResourceKind, target: &str) -> Operation {
        let slash = if target.is_empty() { "" } else { "/" };
        Operation::new("postgres", operation_name, verb, kind, format!("{}{slash}{target:.500}", self.0))
    }

    pub fn connecting(&self) -> Operation {
        self.operation("connect", Verb::Read, ResourceKind::Database, "")
    }

    /// What a parameter of the login does, as a SET of it would.
    pub fn login_parameter(&self, name: &str, value: &str) -> Option<Operation> {
        let setting = settings::control_at_login(name, value)?;
        Some(self.operation("SET", Verb::Write, ResourceKind::IamPolicy, setting))
    }

    pub fn unread(&self, cause: &str) -> Operation {
        let remedy = format!("Mend the statement: {cause}.");
        self.operation("unread", Verb::Execute, ResourceKind::Database, "")
            .at_tier(2)
            .found(OperationFinding::UnreadStatement, remedy)
    }

    /// Each statement sees the tables that those before it make, since it runs only if they succeed.
    pub fn operations(&self, statements: &[Statement], tables: &mut Tables) -> Vec<Operation> {
        use ResourceKind::{Database, IamPolicy, Secret};
        let mut operations: Vec<Operation> = Vec::new();
        for statement in statements {
            for Act { effect, operation_name, target, is_contained } in &statement.acts {
                let operation = |verb, kind| self.operation(operation_name, verb, kind, target);
                let operation = match effect {
                    Effect::Read => operation(Verb::Read, Database),
                    Effect::Change => operation(Verb::Write, Database).owned(tables.is_own(target)),
                    Effect::Migration => operation(Verb::Write, Database).at_tier(2).owned(tables.is_own(target)),
                    Effect::Deletion => operation(Verb::Delete, Database).owned(*is_contained && tables.is_own(target)),
                    Effect::Control => operation(Verb::Write, IamPolicy),
                    Effect::ReadsSecret => Operation {
                        remedy: "Ask a person to do this outside the session.".into(),
                        ..operation(Verb::Read, Secret)
                    },
                    Effect::SetsSecret => operation(Verb::Write, Secret),
                    Effect::Opaque => operation(Verb::Execute, Database).unknown(),
                };
                if operations.last() != Some(&operation) {
                    operations.push(operation);
                }
            }
            tables.note(statement);
        }
        operations
    }
}

impl Statement {
    /// Whether its verdict depends on what ran before it, or a later verdict on whether it ran.
    pub fn depends_on_order(&self) -> bool {
        self.creates.is_some()
            || !self.unsettles.is_empty()
            || self.moves_the_path()
            || self.commits
            || self.rolls_back
            || self.command.is_some()
            || self.acts.iter().any(|act| act.effect == Effect::Deletion)
    }

    /// The statement that this PREPARE prepares.
    pub fn prepared(&self) -> Self {
        Self { command: None, is_preparable: true, ..self.clone() }
    }

    /// This EXECUTE, now that it is known what it runs. With `None`, the server will find no such statement.
    pub fn executing(&self, prepared: Option<&Self>) -> Self {
        let mut whole = self.clone();
        whole.acts.retain(|act| act.operation_name != EXECUTE);
        if let Some(prepared) = prepared {
            whole.acts.extend_from_slice(&prepared.acts);
            whole.counts.extend_from_slice(&prepared.counts);
            whole.moves.extend(prepared.moves_the_path().then_some(Move::UNKNOWN));
        }
        for act in whole.acts.iter_mut().filter(|act| act.operation_name == "PREPARE") {
            act.operation_name = EXECUTE.into();
        }
        if whole.acts.is_empty() {
            whole.add(Effect::Read, EXECUTE, String::new());
        }
        whole
    }

    pub fn moves_the_path(&self) -> bool {
        !self.moves.is_empty()
    }

    pub fn counts(&self) -> &[Count] {
        &self.counts
    }
}
