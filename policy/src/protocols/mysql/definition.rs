//! What CREATE, ALTER, DROP, RENAME and TRUNCATE do to the schema and to stored data.

use super::names::{Name, is_keyword, is_obscure, joined_tables, literal, names_after, take_name, take_names};
use super::{Change, Statement};
use crate::protocols::contains_word;
use crate::protocols::sql::SqlEffect::{Control, Deletion, Migration, Opaque};
use crate::protocols::sql::names::{Tokens, has, has_clause, starts, take};
use crate::protocols::sql::statement::VERSION_TABLES;

/// Of tables, in one view.
const MAX_LISTS: usize = 64;
const KINDS: &str =
    "table tables database schema view index trigger procedure function event sequence package user role
    server tablespace prepare";
/// After DROP in an ALTER TABLE, these hold no data.
const STRUCTURE: &str = "index|key|primary|foreign|constraint|check|default";
/// With one of these, a table may stand for other tables.
const PASS_THROUGH: &str = "federated spider connect merge mrg_myisam";

impl Statement {
    pub(super) fn define(&mut self, verb: &str, tokens: Tokens<'_, '_>) {
        let is_kind =
            |at: &usize| tokens[*at].is(KINDS) && is_keyword(tokens, *at) && !(*at > 0 && tokens[at - 1].is("="));
        let at =
            (0..tokens.len()).find(is_kind).filter(|at| verb != "TRUNCATE" || (*at == 0 && starts(tokens, "table")));
        let (head, mut rest) = at.map_or((&[][..], tokens), |at| (&tokens[..at], &tokens[at + 1..]));
        let kind = match at.map(|at| tokens[at].text.to_uppercase()) {
            Some(kind) if kind == "SCHEMA" => "DATABASE".into(),
            Some(kind) if kind != "TABLES" => kind,
            None if verb != "TRUNCATE" => return self.add(Opaque, verb, Name::default()),
            _ => "TABLE".into(),
        };
        let name = if verb == "TRUNCATE" { verb.to_owned() } else { format!("{verb} {kind}") };
        let is_conditional = take(&mut rest, "if exists") || take(&mut rest, "if not exists");
        let replaces = has(head, "or replace");
        let target = take_name(&mut { rest }).unwrap_or_default();
        for at in
            (0..head.len()).filter(|at| starts(&head[*at..], "definer =") && !starts(&head[at + 2..], "current_user"))
        {
            let account = match &head[at + 2..] {
                [user, at, host, rest @ ..] if at.is("@") && !starts(rest, ".") => literal(user).zip(literal(host)),
                _ => None,
            };
            self.definers.insert(account.map(|(user, host)| format!("{user}@{host}")).unwrap_or("?".into()));
        }
        match (verb, kind.as_str()) {
            (_, "USER" | "ROLE") => self.add(Control, &name, Name::default()),
            (_, "SERVER" | "TABLESPACE" | "PACKAGE") | ("CREATE" | "ALTER", "EVENT") => {
                self.add(Opaque, &name, Name::default())
            }
            (_, "PREPARE") => self.changes.push(Change::Prepare(target.table.to_lowercase(), None)),
            (_, "DATABASE") => {
                let is_unnamed =
                    verb == "ALTER" && starts(rest, "default|character|charset|collate|encryption|read|comment");
                let database = Name::of_database(if is_unnamed { String::new() } else { target.table });
                if verb == "DROP" || replaces {
                    self.changes.push(Change::Forget(database.clone()));
                }
                if verb == "CREATE" && !is_conditional {
                    self.changes.push(Change::Create { table: database.clone(), is_temporary: false });
                }
                self.add(if verb == "DROP" || replaces { Deletion } else { Migration }, &name, database);
            }
            (_, "INDEX") => self.add(Migration, &name, names_after(rest, "on").next().unwrap_or_default()),
            ("CREATE", "TABLE") => {
                let is_temporary = has(head, "temporary");
                self.add(if replaces && !is_temporary { Deletion } else { Migration }, &name, target.clone());
                self.reach_through(&name, rest);
                if self.runs_only_itself() && (is_temporary || !is_conditional) {
                    self.changes.push(Change::Create { table: target, is_temporary });
                }
            }
            ("ALTER", "TABLE") => self.alter_table(&name, target, head, rest),
            ("RENAME", "TABLE") => {
                for pair in rest.split(|token| token.is(",")) {
                    let old = take_name(&mut { pair }).unwrap_or_default();
                    self.rename(&name, old, names_after(pair, "to").next().unwrap_or_default());
                }
            }
            ("DROP" | "TRUNCATE", "TABLE") => {
                let mut tables = take_names(&mut rest);
                // Anything else after the names may be more of them, in a form that was not read.
                let is_read = rest.iter().all(|token| token.is("restrict cascade nowait"));
                tables.extend((!is_read || tables.is_empty()).then(Name::default));
                for table in tables {
                    self.add(if has(head, "temporary") { Migration } else { Deletion }, &name, table.clone());
                    self.changes.extend((verb == "DROP").then_some(Change::Forget(table)));
                }
            }
            ("CREATE" | "ALTER", "VIEW") => {
                // Deleting from such a name is taken for a migration.
                self.add(if contains_word(VERSION_TABLES, &target.table) { Opaque } else { Migration }, &name, target);
                self.reach_through(&name, rest);
            }
            ("CREATE", "TRIGGER" | "PROCEDURE" | "FUNCTION") => {
                // The names in its body are looked for in its own database.
                self.calls_into.extend((!target.database.is_empty()).then(|| target.database.clone()));
                self.add(if has_clause(rest, "soname") { Opaque } else { Migration }, &name, target);
                let head_end = if kind == "TRIGGER" { "each" } else { ")" };
                let body = rest.iter().position(|token| token.depth == 0 && token.is(head_end));
                self.search_body(&rest[body.unwrap_or_default()..]);
                self.is_in_body = true;
            }
            // It replaces a table of that name too.
            ("CREATE", "SEQUENCE") if replaces => self.add(Deletion, &name, target),
            ("DROP", _) => {
                take_names(&mut rest).into_iter().chain([target]).for_each(|object| self.add(Migration, &name, object))
            }
            _ => self.add(Migration, &name, target),
        }
    }

    /// Through a view, or a table that stands for others, a later statement would change a database that it does not name.
    fn reach_through(&mut self, name: &str, tokens: Tokens<'_, '_>) {
        if name.ends_with("VIEW") {
            let lists = (0..tokens.len()).filter(|at| tokens[*at].is("from")).map(|at| &tokens[at + 1..]);
            let tables = lists.take(MAX_LISTS + 1).map(joined_tables).collect::<Vec<_>>();
            if tables.len() > MAX_LISTS {
                self.add(Opaque, name, Name::default());
            }
            self.calls_into
                .extend(tables.into_iter().flatten().map(|table| table.database).filter(|name| !name.is_empty()));
        } else if has_clause(tokens, "union =") || (0..tokens.len()).any(|at| names_engine(&tokens[at..], PASS_THROUGH))
        {
            self.add(Opaque, name, Name::default());
        }
    }

    fn alter_table(&mut self, name: &str, table: Name, head: Tokens<'_, '_>, tokens: Tokens<'_, '_>) {
        let is_clause = |at: &usize| tokens[*at].depth == 0 && is_keyword(tokens, *at);
        let clauses = || (1..tokens.len()).filter(is_clause).map(|at| &tokens[at..]);
        let loses_rows = |clause: Tokens<'_, '_>| {
            (starts(clause, "drop") && !starts(&clause[1..], STRUCTURE) && !starts(clause, "drop period for"))
                || starts(clause, "truncate|discard|import|exchange partition|tablespace")
                || starts(clause, "convert partition|table")
                || names_engine(clause, "blackhole memory heap")
        };
        // IGNORE drops each row that a new key refuses.
        if has(head, "ignore") || clauses().any(loses_rows) {
            self.add(Deletion, "ALTER TABLE DROP", table.clone());
        }
        // Its rows change places with another table's.
        for other in
            clauses().filter(|clause| starts(clause, "table")).filter_map(|clause| take_name(&mut &clause[1..]))
        {
            self.add(Deletion, "ALTER TABLE DROP", other);
        }
        self.reach_through(name, tokens);
        self.add(Migration, name, table.clone());
        for mut clause in clauses()
            .filter(|clause| starts(clause, "rename") && !starts(&clause[1..], "column|index|key"))
            .map(|clause| &clause[1..])
        {
            take(&mut clause, "to|as|=");
            self.rename(name, table.clone(), take_name(&mut clause).unwrap_or_default());
        }
    }

    fn rename(&mut self, name: &str, old: Name, new: Name) {
        self.add(Migration, name, old.clone());
        self.add(Migration, name, new.clone());
        self.changes.push(Change::Rename(old, new));
    }
}

fn names_engine(mut tokens: Tokens<'_, '_>, engines: &str) -> bool {
    take(&mut tokens, "engine") && {
        take(&mut tokens, "=");
        tokens
            .first()
            .is_some_and(|name| is_obscure(name) || literal(name).is_some_and(|name| contains_word(engines, &name)))
    }
}
