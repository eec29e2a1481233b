//! Knows a statement by its first words.

use super::counts::Count;
use super::names::{Tokens, has, starts, take, take_group, take_name, take_names, text};
use super::nested::granted_on;
use super::{Act, Effect, Life, Move, Statement};
use crate::protocols::lists;

const MOST_TABLES_NAMED: usize = 32;

const CONTROLS: &str = "role|user|group|policy|default|system|server|publication|subscription|event";
const HOLD_DATA: &str = "table|database|owned|tablespace|large|materialized|foreign";
/// With CASCADE, they take tables or columns with them.
const MAY_HOLD_DATA: &str = "schema|type|domain|extension|collation|function|routine|access";
/// Migration tools delete rows of these as they go forward.
const VERSION_TABLES: &str = "alembic_version django_migrations schema_migrations flyway_schema_history
    _prisma_migrations knex_migrations_lock databasechangeloglock";
const ADJECTIVES: &str =
    "or|replace|global|local|temp|temporary|unlogged|unique|recursive|constraint|trusted|procedural";

pub fn read(tokens: Tokens<'_, '_>, sql: &str) -> Result<Statement, String> {
    let mut statement = Statement::default();
    statement.lead(tokens, sql, false)?;
    statement.search(tokens, sql)?;
    let is_analysed = tokens.iter().filter_map(|token| token.name()).any(|name| name.starts_with("analy"));
    if starts(tokens, "explain") && !is_analysed {
        statement
            .acts
            .retain(|act| ![Effect::Change, Effect::Deletion].contains(&act.effect) || act.operation == "SET");
    }
    for act in statement
        .acts
        .iter_mut()
        .filter(|act| act.is_contained && ["DELETE", "TRUNCATE"].contains(&act.operation.as_str()))
    {
        if lists(VERSION_TABLES, act.target.rsplit('.').next().unwrap_or_default().trim_matches('"')) {
            act.effect = Effect::Migration;
        }
    }
    if statement.acts.is_empty() {
        let first = tokens.iter().find_map(|token| token.name()).unwrap_or_default().to_uppercase();
        let tables = (0..tokens.len())
            .filter(|at| tokens[*at].is("from join table copy"))
            .flat_map(|at| take_names(&mut &tokens[at + 1..]));
        let tables: Vec<_> = tables.take(MOST_TABLES_NAMED).collect();
        for table in if tables.is_empty() { vec![String::new()] } else { tables } {
            statement.add(Effect::Read, &first, table);
        }
    }
    statement.acts.iter_mut().for_each(|act| act.is_contained &= !statement.prepares);
    Ok(statement)
}

impl Statement {
    pub(super) fn add(&mut self, effect: Effect, operation: &str, target: String) {
        self.acts.push(Act { effect, operation: operation.into(), target, is_contained: true });
    }

    fn lead(&mut self, tokens: Tokens<'_, '_>, sql: &str, is_inner: bool) -> Result<(), String> {
        let Some((first, mut rest)) = tokens.split_first() else { return Err("it ends too soon".into()) };
        let word = if first.is("(") { "select".into() } else { first.text.to_ascii_lowercase() };
        let (operation, whole) = (word.to_uppercase(), String::new);
        match word.as_str() {
            "delete" if !starts(rest, "from") => return Err("DELETE is not followed by FROM".into()),
            "insert" | "merge" if !starts(rest, "into") => return Err(format!("{operation} is not followed by INTO")),
            "update" if !has(rest, "set") => return Err("UPDATE has no SET".into()),
            // Whatever these change is found by the search.
            "select" | "values" | "table" | "with" | "insert" | "update" | "delete" | "merge" | "declare"
            | "return" => {}
            "show" | "fetch" | "move" | "close" | "listen" | "unlisten" | "savepoint" | "release" | "deallocate"
            | "execute" => {}
            "explain" if !is_inner => {
                if !starts(rest, "( select|with|values|table|(") {
                    take_group(&mut rest);
                }
                while take(&mut rest, "analyze|analyse|verbose") {}
                return self.lead(rest, sql, true).map(|()| self.creates = None);
            }
            "begin" | "start" | "set" if has(rest, "read write") => {
                self.add(Effect::Change, "BEGIN READ WRITE", whole())
            }
            "begin" | "start" => {}
            "commit" | "rollback" if starts(rest, "prepared") => {
                self.add(Effect::Change, &format!("{operation} PREPARED"), whole())
            }
            "prepare" if starts(rest, "transaction") => {
                self.rolls_back = true;
                self.add(Effect::Change, "PREPARE TRANSACTION", whole());
            }
            "prepare" => self.prepares = true,
            "commit" | "end" => self.commits = true,
            "rollback" | "abort" => self.rolls_back = true,
            "discard" => self.moves.push(Move { sql: text(tokens, sql), is_local: false }),
            "set" | "reset" => {
                let is_local = take(&mut rest, "local");
                let step = Move { sql: text(rest, sql).map(|setting| format!("{operation} {setting}")), is_local };
                while take(&mut rest, "session") {}
                let name = take_name(&mut rest).ok_or("it names no setting")?.trim_matches('"').to_lowercase();
                take(&mut rest, "to|=");
                let is_harmless_reset =
                    word == "reset" && ["standard_conforming_strings", "client_encoding"].contains(&name.as_str());
                return if is_harmless_reset {
                    Ok(())
                } else {
                    self.set(&name, rest.first().filter(|_| rest.len() == 1), step)
                };
            }
            "copy" => self.copy(rest)?,
            "notify" | "lock" | "vacuum" | "analyze" | "analyse" | "reindex" | "cluster" | "refresh" | "checkpoint" => {
                let is_shared = word == "lock" && has(rest, "access share mode");
                if !is_shared {
                    self.add(Effect::Change, &operation, whole());
                }
            }
            "comment" => self.add(Effect::Migration, &operation, whole()),
            "truncate" => {
                take(&mut rest, "table");
                self.destroy(&operation, rest, true);
            }
            "create" => self.create(rest),
            "alter" => self.alter(rest),
            "drop" => self.drop(rest),
            "grant" => {}
            "revoke" => self.add(Effect::Control, &operation, granted_on(tokens)),
            "reassign" | "security" => self.add(Effect::Control, &operation, whole()),
            "do" | "load" | "import" => self.add(Effect::Opaque, &operation, whole()),
            "call" => self.add(Effect::Opaque, &operation, take_name(&mut rest).unwrap_or_default()),
            _ => return Err(format!("no statement starts with \"{:.40}\"", first.text.escape_debug())),
        }
        Ok(())
    }

    fn copy(&mut self, mut rest: Tokens<'_, '_>) -> Result<(), String> {
        take(&mut rest, "binary");
        let table = if starts(rest, "(") { String::new() } else { take_name(&mut rest).unwrap_or_default() };
        take_group(&mut rest);
        match () {
            () if starts(rest, "to stdout|stdin") => {}
            () if starts(rest, "from stdin|stdout") => self.add(Effect::Change, "COPY", table),
            // A file or a program of the server's.
            () if starts(rest, "to|from") => self.add(Effect::Opaque, "COPY", table),
            () => return Err("COPY has no TO or FROM".into()),
        }
        Ok(())
    }

    /// Adds what is true of CREATE, ALTER and DROP alike. Returns the operation, and what follows the object's kind.
    fn define<'t, 's>(&mut self, verb: &str, mut rest: Tokens<'t, 's>) -> (String, Tokens<'t, 's>) {
        while take(&mut rest, ADJECTIVES) {}
        let operation =
            format!("{verb} {:.40}", rest.first().and_then(|token| token.name()).unwrap_or_default().to_uppercase());
        let is_control = starts(rest, CONTROLS) || starts(rest, "foreign data");
        if is_control && has(rest, "password") {
            self.add(Effect::SetsSecret, &operation, String::new());
        }
        let guards = ["security definer", "row level security", "owner to", "disable trigger", "authorization"];
        if is_control || guards.iter().any(|phrase| has(rest, phrase)) || (verb == "ALTER" && starts(rest, "database"))
        {
            let name = take_name(&mut rest.get(1..).unwrap_or_default()).filter(|_| !is_control);
            self.add(Effect::Control, &operation, name.unwrap_or_default());
        }
        take(&mut rest, "materialized|foreign");
        (operation, rest.get(1..).unwrap_or_default())
    }

    fn create(&mut self, tokens: Tokens<'_, '_>) {
        let (operation, mut rest) = self.define("CREATE", tokens);
        let head = &tokens[..tokens.len() - rest.len()];
        take(&mut rest, "concurrently");
        let may_exist = take(&mut rest, "if not exists");
        let name = take_name(&mut rest).unwrap_or_default();
        if operation == "CREATE TABLE" && !may_exist && !has(rest, "on commit") {
            let is_temporary = has(head, "temp|temporary") || name.starts_with("pg_temp.");
            self.creates = Some((name.clone(), if is_temporary { Life::Temporary } else { Life::Lasting }));
        } else {
            // It may hide a table of the same name.
            self.unsettles.extend((operation != "CREATE TABLE" || has(head, "temp|temporary")).then(|| name.clone()));
        }
        self.add(Effect::Migration, &operation, name);
    }

    fn alter(&mut self, tokens: Tokens<'_, '_>) {
        let (operation, mut rest) = self.define("ALTER", tokens);
        take(&mut rest, "if exists");
        let name = take_name(&mut rest).unwrap_or_default();
        let keeps_data = |at: usize| starts(&rest[at + 1..], "constraint|default|not|identity|expression");
        let drops = (0..rest.len()).any(|at| rest[at].depth == 0 && rest[at].is("drop") && !keeps_data(at));
        if drops && ["ALTER TABLE", "ALTER TYPE"].contains(&operation.as_str()) {
            self.counts.push(Count::of_table(&name));
            let operation = format!("{operation} DROP");
            self.acts.push(Act {
                effect: Effect::Deletion,
                operation,
                target: name.clone(),
                is_contained: !has(rest, "cascade"),
            });
        }
        // After these a name stands for another table, or a table holds another's rows.
        let renames_part = starts(rest, "rename") && !starts(rest, "rename to");
        if (has(rest, "rename|attach|inherit") && !renames_part) || has(rest, "set schema") {
            self.unsettles.extend(tokens.iter().filter_map(|token| take_name(&mut std::slice::from_ref(token))));
        }
        self.add(Effect::Migration, &operation, name);
    }

    fn drop(&mut self, tokens: Tokens<'_, '_>) {
        let (operation, mut rest) = self.define("DROP", tokens);
        take(&mut rest, "concurrently");
        take(&mut rest, "if exists");
        let holds_data = starts(tokens, HOLD_DATA) && !starts(tokens, "materialized|foreign");
        if holds_data || (starts(tokens, MAY_HOLD_DATA) && has(rest, "cascade")) {
            return self.destroy(&operation, rest, starts(tokens, "table"));
        }
        self.add(Effect::Migration, &operation, take_name(&mut rest).unwrap_or_default());
    }

    fn destroy(&mut self, operation: &str, mut rest: Tokens<'_, '_>, are_tables: bool) {
        let mut names = take_names(&mut rest);
        // Anything else after the names may be more of them, in a form that was not read.
        let is_contained = are_tables && rest.iter().all(|token| token.is("restrict restart continue identity"));
        names.extend(names.is_empty().then(String::new));
        for target in names {
            self.counts.extend(are_tables.then(|| Count::of_table(&target)));
            self.unsettles.extend(operation.starts_with("DROP").then(|| target.clone()));
            self.acts.push(Act { effect: Effect::Deletion, operation: operation.into(), target, is_contained });
        }
    }
}
