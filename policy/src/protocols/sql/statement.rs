//! Knows a statement by its first words.

use super::lexer::Token;
use super::names::{Tokens, has, identifier, read_write_spans, starts, take, take_group, take_name, take_names, text};
use super::nested::granted_on;
use super::{Command, EXECUTE, MAX_NAME, PathChange, SqlAction, SqlEffect, SqlError, Statement};
use crate::protocols::contains_word;

const MAX_TABLES_NAMED: usize = 32;

const PREPARABLE: &str = "select|values|table|with|insert|update|delete|merge|(";
/// SAVEPOINT is not one: what is set after it is undone with it.
const INERT: &str = "begin|start|commit|end|rollback|abort|discard|set|reset|deallocate|listen|unlisten";
/// Migration tools delete rows of these as they go forward.
pub const VERSION_TABLES: &str = "alembic_version django_migrations schema_migrations flyway_schema_history
    _prisma_migrations knex_migrations_lock databasechangeloglock";

pub fn read(tokens: Tokens<'_, '_>, sql: &str) -> Result<Statement, SqlError> {
    let mut statement = Statement {
        span: tokens.first().zip(tokens.last()).map_or(0..0, |(first, last)| first.span().start..last.span().end),
        is_inert: starts(tokens, INERT),
        is_preparable: starts(tokens, PREPARABLE),
        ..Statement::default()
    };
    statement.lead(tokens, sql, false)?;
    statement.search(tokens, sql)?;
    let is_analysed = tokens.iter().filter_map(|token| token.name()).any(|name| name.starts_with("analy"));
    if starts(tokens, "explain") && !is_analysed {
        statement
            .actions
            .retain(|action| !["INSERT", "UPDATE", "DELETE", "MERGE"].contains(&action.operation_name.as_str()));
    }
    for action in statement
        .actions
        .iter_mut()
        .filter(|action| action.is_contained && ["DELETE", "TRUNCATE"].contains(&action.operation_name.as_str()))
    {
        if contains_word(VERSION_TABLES, action.target.rsplit('.').next().unwrap_or_default().trim_matches('"')) {
            action.effect = SqlEffect::Migration;
        }
    }
    if statement.actions.is_empty() {
        let first = tokens.iter().find_map(|token| token.name()).unwrap_or_default().to_uppercase();
        let tables = (0..tokens.len())
            .filter(|at| tokens[*at].is("from join table copy"))
            .flat_map(|at| take_names(&mut &tokens[at + 1..]));
        let tables: Vec<_> = tables.take(MAX_TABLES_NAMED).collect();
        for table in if tables.is_empty() { vec![String::new()] } else { tables } {
            statement.add(SqlEffect::Read, &first, table);
        }
    }
    Ok(statement)
}

impl Statement {
    pub(super) fn add(&mut self, effect: SqlEffect, operation_name: &str, target: String) {
        self.actions.push(SqlAction { effect, operation_name: operation_name.into(), target, is_contained: true });
    }

    fn lead(&mut self, tokens: Tokens<'_, '_>, sql: &str, is_inner: bool) -> Result<(), SqlError> {
        let Some((first, mut rest)) = tokens.split_first() else { return Err(SqlError::UnexpectedEnd) };
        let word = if first.is("(") { "select".into() } else { first.text.to_ascii_lowercase() };
        let operation_name = word.to_uppercase();
        let whole = String::new;
        match word.as_str() {
            "delete" if !starts(rest, "from") => return Err(SqlError::DeleteWithoutFrom),
            "insert" | "merge" if !starts(rest, "into") => {
                return Err(SqlError::MissingInto { operation_name });
            }
            "update" if !has(rest, "set") => return Err(SqlError::UpdateWithoutSet),
            // Whatever these change is found by the search.
            "select" | "values" | "table" | "with" | "insert" | "update" | "delete" | "merge" | "declare"
            | "return" => {}
            "show" | "close" | "listen" | "unlisten" | "savepoint" | "release" => {}
            "fetch" | "move" => self.command = rest.last().and_then(identifier).map(Command::Fetch),
            "deallocate" if rest.last().is_some_and(|last| last.is("all")) => {
                self.command = Some(Command::DeallocateAll)
            }
            "deallocate" => self.command = Some(Command::Deallocate(statement_name(rest.last())?)),
            "execute" => self.execute(rest.first())?,
            "explain" if !is_inner => {
                if !starts(rest, "( select|with|values|table|(") {
                    take_group(&mut rest);
                }
                while take(&mut rest, "analyze|analyse|verbose") {}
                return self.lead(rest, sql, true).map(|()| self.creates = None);
            }
            "begin" | "start" => self.read_write = read_write_spans(rest),
            "set" if sets_transaction(rest) => self.read_write = read_write_spans(rest),
            // The session's characteristics.
            "set" if has(rest, "read write") => self.add(SqlEffect::Change, "BEGIN READ WRITE", whole()),
            "commit" | "rollback" if starts(rest, "prepared") => {
                self.add(SqlEffect::Change, &format!("{operation_name} PREPARED"), whole())
            }
            "prepare" if starts(rest, "transaction") && !starts(rest, "transaction as|(") => {
                self.rolls_back = true;
                self.add(SqlEffect::Change, "PREPARE TRANSACTION", whole());
            }
            "prepare" => self.command = Some(Command::Prepare(statement_name(rest.first())?)),
            "commit" | "end" => self.commits = true,
            "rollback" | "abort" => self.rolls_back = true,
            "discard" if starts(rest, "all") => {
                self.command = Some(Command::DeallocateAll);
                // These can run in a transaction, which DISCARD ALL cannot.
                let sql = Some("SET SESSION AUTHORIZATION DEFAULT; RESET ALL".into());
                self.moves.push(PathChange { sql, is_local: false });
            }
            "discard" => self.moves.push(PathChange { sql: text(tokens, sql), is_local: false }),
            "set" | "reset" => self.set_or_reset(&operation_name, rest, sql)?,
            "copy" => self.copy(rest)?,
            "notify" | "lock" | "vacuum" | "analyze" | "analyse" | "reindex" | "cluster" | "refresh" | "checkpoint" => {
                let is_shared = word == "lock" && has(rest, "access share mode");
                if !is_shared {
                    self.add(SqlEffect::Change, &operation_name, whole());
                }
            }
            "comment" => self.add(SqlEffect::Migration, &operation_name, whole()),
            "truncate" => {
                take(&mut rest, "table");
                self.destroy(&operation_name, rest, true);
            }
            "create" => self.create(rest)?,
            "alter" => self.alter(rest),
            "drop" => self.drop(rest),
            "grant" => {}
            "revoke" => self.add(SqlEffect::Control, &operation_name, granted_on(tokens)),
            "reassign" | "security" => self.add(SqlEffect::Control, &operation_name, whole()),
            "do" | "load" | "import" => self.add(SqlEffect::Opaque, &operation_name, whole()),
            "call" => self.add(SqlEffect::Opaque, &operation_name, take_name(&mut rest).unwrap_or_default()),
            _ => return Err(SqlError::UnknownStatement { word: first.text.escape_debug().take(40).collect() }),
        }
        Ok(())
    }

    /// Until the gate says what it runs, that could be anything.
    pub(super) fn execute(&mut self, token: Option<&Token<'_>>) -> Result<(), SqlError> {
        let name = statement_name(token)?;
        self.add(SqlEffect::Opaque, EXECUTE, name.clone());
        self.command = token.map(|token| Command::Execute(name, token.span()));
        Ok(())
    }

    fn copy(&mut self, mut rest: Tokens<'_, '_>) -> Result<(), SqlError> {
        take(&mut rest, "binary");
        let table = if starts(rest, "(") { String::new() } else { take_name(&mut rest).unwrap_or_default() };
        take_group(&mut rest);
        match () {
            () if starts(rest, "to stdout|stdin") => {}
            () if starts(rest, "from stdin|stdout") => {
                self.command = Some(Command::CopyIn);
                self.add(SqlEffect::Change, "COPY", table);
            }
            // A file or a program of the server's.
            () if starts(rest, "to|from") => self.add(SqlEffect::Opaque, "COPY", table),
            () => return Err(SqlError::CopyWithoutDirection),
        }
        Ok(())
    }
}

fn statement_name(token: Option<&Token<'_>>) -> Result<String, SqlError> {
    let token = token.ok_or(SqlError::NoStatementName)?;
    // Where the server cuts such a name short depends on its encoding.
    if token.text.len() > MAX_NAME && !token.text.is_ascii() {
        return Err(SqlError::StatementNameTooLong);
    }
    identifier(token).ok_or(SqlError::NoStatementName)
}

/// `rest` follows a SET.
fn sets_transaction(mut rest: Tokens<'_, '_>) -> bool {
    take(&mut rest, "local|session");
    starts(rest, "transaction")
}
