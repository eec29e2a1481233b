//! What earlier statements have left: the connection's database, its prepared statements, and the session's own tables.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use profiles::Host;

use super::names::Name;
use super::{Change, MAX_ACTIONS, MysqlError, Query, Server, SqlAction, Statement};
use crate::Operation;
use crate::protocols::contains_word;
use crate::protocols::sql::SqlEffect;
use crate::protocols::sql::statement::VERSION_TABLES;

const MAX_REMEMBERED: usize = 10_000;
/// Their tables are the server's accounts and settings.
const SYSTEM_DATABASES: &str = "mysql performance_schema sys";

/// What all of a session's connections to one server share. A copy is cheap.
#[derive(Clone, Default)]
pub struct OwnTables {
    tables: Arc<BTreeSet<Name>>,
    /// The server's ids of the session's connections.
    pub connections: Arc<BTreeSet<u32>>,
}

impl OwnTables {
    /// A database is among the tables, with an empty name. A view there may still lead to another's rows.
    fn has_database_of(&self, table: &Name) -> bool {
        self.tables.contains(&Name::of_database(table.database.clone()))
    }
}

/// One connection's. A copy is cheap.
#[derive(Clone, Default)]
pub struct Context {
    pub database: String,
    /// The login's own, as `user@host`.
    pub account: String,
    temporary: Arc<BTreeSet<Name>>,
    /// Each with the database that was current when it was prepared.
    prepared: Arc<BTreeMap<String, (Arc<Statement>, String)>>,
}

impl Context {
    pub fn in_database(database: String) -> Self {
        Self { database, ..Self::default() }
    }

    /// Each statement sees what those before it leave, since it runs only if they succeed.
    pub fn operations(&self, server: &Server, host: &Host, query: &Query, own: &OwnTables) -> Vec<Operation> {
        let (mut context, mut own) = (self.clone(), own.clone());
        let mut operations = Vec::new();
        for statement in &query.statements {
            operations.extend(context.of_statement(server, host, statement, &own));
            context.apply(statement, &mut own);
            if operations.len() > 2 * MAX_ACTIONS {
                return vec![server.unread(&MysqlError::TooLarge, &Name::of_database(self.database.clone()))];
            }
        }
        operations.dedup();
        operations
    }

    fn of_statement(&self, server: &Server, host: &Host, statement: &Statement, own: &OwnTables) -> Vec<Operation> {
        let whole = Name::of_database(self.database.clone());
        let opaque = |name, target: &Name| {
            SqlEffect::Opaque.operation(|verb, kind| server.operation(name, verb, kind, target), false)
        };
        let of_action = |SqlAction { effect, name, target }: &SqlAction| {
            let is_table = !target.table.is_empty();
            let target = target.within(&self.database);
            let is_system = contains_word(SYSTEM_DATABASES, &target.database);
            let effect = match effect {
                SqlEffect::ReadsSecret if is_table && !contains_word("mysql", &target.database) => return None,
                SqlEffect::Change | SqlEffect::Migration if is_system => SqlEffect::Control,
                SqlEffect::Deletion if is_system && name == "DELETE" => SqlEffect::Control,
                SqlEffect::Deletion
                    if ["DELETE", "TRUNCATE"].contains(&name.as_str())
                        && contains_word(VERSION_TABLES, &target.table) =>
                {
                    SqlEffect::Migration
                }
                effect => *effect,
            };
            // A temporary table hides another of its name only from some statements.
            let finds_temporary =
                !statement.is_in_body && ["DELETE", "TRUNCATE", "DROP TABLE"].contains(&name.as_str());
            // An empty table also stands for names that were not read.
            let is_own = (own.tables.contains(&target) && (is_table || name.ends_with("DATABASE")))
                || (is_table && name == "DROP TABLE" && own.has_database_of(&target))
                || (finds_temporary && self.temporary.contains(&target));
            Some(effect.operation(|verb, kind| server.operation(name, verb, kind, &target), is_own))
        };
        let mut operations = Vec::from_iter(statement.actions.iter().filter_map(of_action));
        if statement.definers.iter().any(|definer| *definer != self.account) {
            operations.push(
                SqlEffect::Control.operation(|verb, kind| server.operation("DEFINER", verb, kind, &whole), false),
            );
        }
        operations.extend(statement.unread.as_ref().map(|cause| server.unread(cause, &whole)));
        match statement.executes.as_ref().map(|name| self.prepared.get(name)) {
            Some(Some((prepared, database))) => {
                let then = Self { database: database.clone(), ..self.clone() };
                operations.extend(then.of_statement(server, host, prepared, own));
            }
            Some(None) => operations.push(opaque("EXECUTE", &whole)),
            None => {}
        }
        operations.extend(statement.kills.filter(|id| !own.connections.contains(id)).map(|_| opaque("KILL", &whole)));
        // What has a stricter environment than the statement's own would be changed under that statement's.
        // With no database, the connection is read-only only if every one is in production.
        let changed = statement.actions.iter().filter(|action| action.effect != SqlEffect::Read);
        let places =
            changed.map(|action| &action.target.database).filter(|name| !name.is_empty()).chain([&self.database]);
        let anywhere = host.databases.values().copied().filter(|_| self.database.is_empty());
        let mut here = Vec::new();
        for environment in places.map(|name| host.environment_of(name)).chain(anywhere) {
            here.extend((!here.contains(&environment)).then_some(environment));
        }
        let is_stricter =
            |database: &str| here.iter().any(|here| here.stricter(host.environment_of(database)) != *here);
        for database in statement.calls_into.iter().filter(|name| is_stricter(name)).take(MAX_ACTIONS) {
            operations.push(opaque("CALL", &Name::of_database(database.clone())));
        }
        let renames = statement.changes.iter().filter(|change| matches!(change, Change::Rename(..))).count();
        for change in &statement.changes {
            let Change::Rename(old, new) = change else { continue };
            let [old, new] = [old, new].map(|name| name.within(&self.database));
            // In a laxer database it could be dropped.
            if host.environment_of(&old.database) != host.environment_of(&new.database)
                || contains_word(VERSION_TABLES, &new.table)
            {
                let moved = |verb, kind| server.operation("RENAME TABLE", verb, kind, &old);
                // An earlier pair may have given that name to another table.
                operations.push(SqlEffect::Deletion.operation(moved, renames == 1 && own.tables.contains(&old)));
            }
        }
        operations
    }

    /// Gives up all that the query may take away, whether it succeeds or not. Returns the state from before.
    pub fn begin(&mut self, query: &Query, own: &mut OwnTables) -> (Self, OwnTables) {
        let before = (self.clone(), own.clone());
        // A statement runs only if those before it have succeeded.
        let (mut ahead, mut unused) = before.clone();
        for statement in &query.statements {
            self.lose_track_if(!ahead.follows(statement), own);
            self.change(statement, own, false);
            ahead.apply(statement, &mut unused);
        }
        self.database.clone_from(&before.0.database);
        before
    }

    /// For a query that has succeeded whole, with what `begin` returned.
    pub fn succeed(&mut self, query: &Query, own: &mut OwnTables, (context, mut made): (Self, OwnTables)) {
        *self = context;
        query.statements.iter().for_each(|statement| self.apply(statement, &mut made));
        // Another connection may have lost a table meanwhile, which must stay lost.
        let changes = || query.statements.iter().flat_map(|statement| &statement.changes);
        let is_named = |table: &Name| {
            changes().any(|change| matches!(change, Change::Create { table: name, .. } | Change::Rename(_, name) if name.within(&table.database) == *table))
        };
        if changes().next().is_some() {
            Arc::make_mut(&mut own.tables).extend(made.tables.iter().filter(|table| is_named(table)).cloned());
        }
    }

    /// For a statement that succeeds.
    fn apply(&mut self, statement: &Statement, own: &mut OwnTables) {
        self.lose_track_if(!self.follows(statement), own);
        self.change(statement, own, true);
    }

    /// Whether all that it does is known.
    fn follows(&self, statement: &Statement) -> bool {
        statement.executes.as_ref().is_none_or(|name| self.prepared.contains_key(name)) && statement.is_understood()
    }

    fn lose_track_if(&mut self, is_lost: bool, own: &mut OwnTables) {
        if is_lost {
            (own.tables, self.temporary, self.prepared) = Default::default();
        }
    }

    /// Unless it `is_sure` to succeed, it only loses what it may lose.
    fn change(&mut self, statement: &Statement, own: &mut OwnTables, is_sure: bool) {
        for change in &statement.changes {
            let full = |name: &Name| name.within(&self.database);
            match change {
                Change::Use(database) => self.database.clone_from(database),
                Change::Create { table, is_temporary } if is_sure => {
                    let table = full(table);
                    let tables = if *is_temporary { &mut self.temporary } else { &mut own.tables };
                    if tables.len() < MAX_REMEMBERED {
                        Arc::make_mut(tables).insert(table);
                    }
                }
                Change::Rename(old, new) => {
                    let (old, new) = (full(old), full(new));
                    let stays_own = is_sure && own.tables.contains(&old) && !self.temporary.contains(&old);
                    if !own.tables.contains(&old) && !own.has_database_of(&old) {
                        Arc::make_mut(&mut own.tables).retain(|known| !known.table.is_empty() || !known.may_be(&new));
                    }
                    [&old, &new].into_iter().for_each(|name| self.forget(name, own));
                    Arc::make_mut(&mut own.tables).extend(stays_own.then_some(new));
                }
                Change::Forget(name) => self.forget(&full(name), own),
                Change::Prepare(name, inner) => {
                    let known = inner.clone().filter(|_| is_sure && self.prepared.len() < MAX_REMEMBERED);
                    let prepared = Arc::make_mut(&mut self.prepared);
                    prepared.remove(name);
                    prepared.extend(known.map(|inner| (name.clone(), (inner, self.database.clone()))));
                }
                Change::Create { .. } | Change::Dialect { .. } => {}
            }
        }
    }

    fn forget(&mut self, name: &Name, own: &mut OwnTables) {
        for tables in [&mut self.temporary, &mut own.tables] {
            Arc::make_mut(tables).retain(|table| !name.may_be(table));
        }
    }
}
