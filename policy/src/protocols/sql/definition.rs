//! What CREATE, ALTER, DROP and TRUNCATE do to the schema and to stored data.

use super::counts::Count;
use super::names::{Tokens, has, has_clause, starts, take, take_name, take_names};
use super::ownership::{EVERY_BARE_NAME, EVERY_TABLE};
use super::{Persistence, SqlAction, SqlEffect, SqlError, Statement};

const CONTROLS: &str = "role|user|group|policy|default|system|server|publication|subscription|event";
const HOLD_DATA: &str = "table|database|owned|tablespace|large";
/// With CASCADE, they take tables or columns with them.
const MAY_HOLD_DATA: &str =
    "schema|type|domain|extension|collation|function|routine|access|text|operator|cast|language";
const ADJECTIVES: &str =
    "or|replace|global|local|temp|temporary|unlogged|unique|recursive|constraint|trusted|procedural";

/// Whether a function's body goes on in the statements that follow.
pub fn opens_body(mut tokens: Tokens<'_, '_>) -> bool {
    take(&mut tokens, "create") && {
        take(&mut tokens, "or replace");
        starts(tokens, "function|procedure")
            && has_clause(tokens, "begin atomic")
            && !has_clause(tokens, "begin atomic end")
    }
}

/// Whether it changes who may do what. `tokens` start at the object's kind.
fn changes_access(verb: &str, tokens: Tokens<'_, '_>) -> bool {
    // As in RENAME COLUMN owner TO keeper.
    let mut rest = tokens;
    let renames_part = take(&mut rest, "table|view|type|domain") && {
        take(&mut rest, "if exists");
        take_name(&mut rest).is_some() && starts(rest, "rename")
    };
    let clauses = ["owner to", "row level security", "disable rule", "enable replica rule"];
    let is_altered = starts(tokens, "database")
        || clauses.iter().any(|clause| has_clause(tokens, clause))
        || has(tokens, "set|reset (") && has(tokens, "security_invoker|security_barrier");
    (verb == "ALTER" && is_altered && !renames_part)
        || has_clause(tokens, "security definer")
        || (starts(tokens, "schema") && has_clause(tokens, "authorization"))
}

fn every_name(tokens: Tokens<'_, '_>) -> Vec<String> {
    let names = tokens.iter().filter_map(|token| take_name(&mut std::slice::from_ref(token)));
    names.flat_map(with_element_type).collect()
}

/// The type of an array of `name` is called `_name`.
fn with_element_type(name: String) -> [String; 2] {
    let last = name.rsplit('.').next().unwrap_or_default();
    [last.strip_prefix('_').unwrap_or(last).to_owned(), name]
}

impl Statement {
    /// Adds what is true of CREATE, ALTER and DROP alike. Returns the operation, and what follows the object's kind.
    fn define<'t, 's>(&mut self, verb: &str, mut rest: Tokens<'t, 's>) -> (String, Tokens<'t, 's>) {
        while take(&mut rest, ADJECTIVES) {}
        let operation_name =
            format!("{verb} {:.40}", rest.first().and_then(|token| token.name()).unwrap_or_default().to_uppercase());
        let is_control = starts(rest, CONTROLS) || starts(rest, "foreign data");
        if is_control && has(rest, "password") {
            self.add(SqlEffect::SetsSecret, &operation_name, String::new());
        }
        if is_control || changes_access(verb, rest) {
            let name = take_name(&mut rest.get(1..).unwrap_or_default()).filter(|_| !is_control);
            self.add(SqlEffect::Control, &operation_name, name.unwrap_or_default());
        }
        take(&mut rest, "materialized|foreign");
        (operation_name, rest.get(1..).unwrap_or_default())
    }

    pub(super) fn create(&mut self, tokens: Tokens<'_, '_>) -> Result<(), SqlError> {
        let (operation_name, mut rest) = self.define("CREATE", tokens);
        let head = &tokens[..tokens.len() - rest.len()];
        take(&mut rest, "concurrently");
        let may_exist = take(&mut rest, "if not exists");
        let name = take_name(&mut rest).unwrap_or_default();
        let is_table = operation_name == "CREATE TABLE";
        let source = rest.iter().position(|token| token.depth == 0 && token.is("as")).map(|at| &rest[at + 1..]);
        if let Some(source) = source.filter(|source| is_table && starts(source, "execute")) {
            self.execute(source.get(1))?;
        }
        if is_table && !may_exist && !has(rest, "on commit") {
            let is_temporary = has(head, "temp|temporary") || name.starts_with("pg_temp.");
            self.creates =
                Some((name.clone(), if is_temporary { Persistence::Temporary } else { Persistence::Lasting }));
        } else {
            // It may hide a table of the same name.
            self.unsettles.extend((!is_table || has(head, "temp|temporary")).then(|| name.clone()));
        }
        match operation_name.as_str() {
            // It may come first on the path.
            "CREATE SCHEMA" => self.unsettles.push(EVERY_BARE_NAME.into()),
            // A table is also a type, and its DROP cascades through these to any column of theirs.
            "CREATE DOMAIN" | "CREATE TYPE" => self.unsettles.extend(every_name(rest)),
            _ => {}
        }
        self.add(SqlEffect::Migration, &operation_name, name);
        Ok(())
    }

    pub(super) fn alter(&mut self, tokens: Tokens<'_, '_>) {
        let (operation_name, mut rest) = self.define("ALTER", tokens);
        let may_be_absent = take(&mut rest, "if exists");
        let name = take_name(&mut rest).unwrap_or_default();
        let is_table = operation_name == "ALTER TABLE";
        let actions = || rest.split(|token| token.depth == 0 && token.is(","));
        // Any other DROP is within an ALTER COLUMN, and takes a default or the like.
        let drops = actions().any(|action| starts(action, "drop") && !starts(action, "drop constraint"));
        if drops && (is_table || operation_name == "ALTER TYPE") {
            self.counts.push(Count::of_table(&name));
            let operation_name = format!("{operation_name} DROP");
            self.actions.push(SqlAction {
                effect: SqlEffect::Deletion,
                operation_name,
                target: name.clone(),
                is_contained: is_table,
            });
        }
        if actions().any(|action| starts(action, "disable trigger") || starts(action, "enable replica trigger")) {
            self.add(SqlEffect::Control, "DISABLE TRIGGER", name.clone());
        }
        // After these a name stands for another table.
        if has(rest, "rename to") || has(rest, "set schema") {
            self.unsettles.extend(every_name(tokens));
        }
        // The new parent may have parents of its own, and each now holds the child's rows.
        if actions().any(|action| starts(action, "inherit") || starts(action, "attach partition")) {
            self.unsettles.push(EVERY_TABLE.into());
        }
        // A column whose type is a table goes with that table.
        let after_type = (0..rest.len()).filter(|at| rest[*at].is("type")).map(|at| &rest[at + 1..]);
        self.unsettles.extend(after_type.filter_map(|mut tokens| take_name(&mut tokens)).flat_map(with_element_type));
        if take(&mut rest, "rename to") {
            self.unsettles.extend((operation_name == "ALTER SCHEMA").then(|| EVERY_TABLE.into()));
            let is_plain = is_table && !may_be_absent && !name.contains('.');
            self.renames = take_name(&mut rest).filter(|_| is_plain).map(|new| (name.clone(), new));
        }
        self.add(SqlEffect::Migration, &operation_name, name);
    }

    pub(super) fn drop(&mut self, mut tokens: Tokens<'_, '_>) {
        let (operation_name, mut rest) = self.define("DROP", tokens);
        take(&mut tokens, "procedural");
        take(&mut rest, "concurrently");
        take(&mut rest, "if exists");
        if starts(tokens, HOLD_DATA) || (starts(tokens, MAY_HOLD_DATA) && has(rest, "cascade")) {
            // The next schema on the path may have a table of the same name.
            self.unsettles.extend(starts(tokens, "schema|owned").then(|| EVERY_TABLE.into()));
            return self.destroy(&operation_name, rest, starts(tokens, "table"));
        }
        self.add(SqlEffect::Migration, &operation_name, take_name(&mut rest).unwrap_or_default());
    }

    pub(super) fn destroy(&mut self, operation_name: &str, mut rest: Tokens<'_, '_>, are_tables: bool) {
        let mut names = take_names(&mut rest);
        let is_drop = operation_name.starts_with("DROP");
        // A DROP cascades to views and constraints, but a TRUNCATE to the rows of other tables.
        let options = if is_drop { "restrict cascade" } else { "restrict restart continue identity" };
        // Anything else after the names may be more of them, in a form that was not read.
        let is_contained = are_tables && rest.iter().all(|token| token.is(options));
        names.extend(names.is_empty().then(String::new));
        for target in names {
            self.counts.extend(are_tables.then(|| Count::of_table(&target)));
            self.unsettles.extend(is_drop.then(|| target.clone()));
            self.actions.push(SqlAction {
                effect: SqlEffect::Deletion,
                operation_name: operation_name.into(),
                target,
                is_contained,
            });
        }
    }
}
