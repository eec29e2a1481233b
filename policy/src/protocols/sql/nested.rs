//! What a statement does beyond what its first words say. It may find too much, and never too little.

use super::counts::Count;
use super::lexer::{Kind, Token};
use super::names::{Tokens, has, starts, take, take_name, text};
use super::{Effect, HELD_PREFIX, Move, Statement};

/// In one statement. Each holds a copy of its text.
const MOST_COUNTS: usize = 4;

/// The starts of the names of functions that run SQL from a text, or reach past the transaction.
const REACHING: &[&str] = &[
    "dblink",
    "query_to_xml",
    "cursor_to_xml",
    "ts_stat",
    "ts_rewrite",
    "crosstab",
    "connectby",
    "xpath_table",
    "lo_import",
    "lo_export",
    "lo_unlink",
    "pg_terminate_backend",
    "pg_cancel_backend",
    "pg_reload_conf",
    "pg_promote",
    "pg_file_",
    "pg_drop_replication_slot",
    "pg_create_",
    "pg_switch_wal",
    "pg_stat_reset",
    "pg_wal_replay_",
    "pg_logical_",
    "pg_replication_slot_advance",
    "pg_backup_",
    "pg_background_",
];
const SECRETS: &[&str] = &[
    "pg_authid",
    "pg_shadow",
    "pg_user_mapping",
    "pg_user_mappings",
    "pg_read_file",
    "pg_read_binary_file",
    "decrypted_secrets",
];

/// A change to one of these would have the server read SQL otherwise than the gate does.
const READING: &[&str] = &["standard_conforming_strings", "client_encoding", "names"];
const ENFORCING: &[&str] = &["default_transaction_read_only", "transaction_read_only"];
const MOVING: &[&str] = &["search_path", "schema", "role", "authorization", "session_authorization", "all"];

impl Statement {
    pub(super) fn search(&mut self, tokens: Tokens<'_, '_>, sql: &str) -> Result<(), String> {
        for (at, token) in
            tokens.iter().enumerate().filter(|(_, token)| matches!(token.kind, Kind::Word | Kind::Quoted))
        {
            let (rest, before) = (&tokens[at + 1..], at.checked_sub(1).map(|at| &tokens[at]));
            let (name, is_call) = (token.name().unwrap_or_default(), starts(rest, "("));
            match name.as_str() {
                _ if name.starts_with(HELD_PREFIX) => {
                    return Err(format!("names that start with {HELD_PREFIX} are the gate's"));
                }
                _ if SECRETS.contains(&name.as_str()) => self.add(Effect::ReadsSecret, "SELECT", name),
                "set_config" if is_call => self.set_by_function(rest, sql)?,
                // A function of one argument can also be called as if it were a column.
                _ if (is_call || before.is_some_and(|token| token.is(".")))
                    && REACHING.iter().any(|start| name.starts_with(start)) =>
                {
                    self.add(Effect::Opaque, "SELECT", name)
                }
                _ if token.kind == Kind::Word => self.search_at(&name, before, &tokens[at..], sql),
                _ => {}
            }
        }
        Ok(())
    }

    /// `tokens` start with `word`.
    fn search_at(&mut self, word: &str, before: Option<&Token<'_>>, tokens: Tokens<'_, '_>, sql: &str) {
        let (mut rest, follows) = (&tokens[1..], |words| before.is_some_and(|token| token.is(words)));
        match word {
            "delete" if take(&mut rest, "from") => {
                self.touch(Effect::Deletion, "DELETE", rest, self.count(tokens, sql))
            }
            // In a MERGE. Its target is the last that was seen.
            "delete" if follows("then") => {
                let target = self.acts.iter().rfind(|act| act.operation == "MERGE").map(|act| act.target.clone());
                self.add(Effect::Deletion, "MERGE", target.unwrap_or_default());
            }
            "update" if !follows("for key do then on of or , before after grant revoke") && Self::sets(rest) => {
                self.touch(Effect::Change, "UPDATE", rest, self.count(tokens, sql))
            }
            "into" if follows("insert") => self.touch(Effect::Change, "INSERT", rest, None),
            "into" if follows("merge") => self.touch(Effect::Change, "MERGE", rest, None),
            "into" if !follows("as .") => {
                while take(&mut rest, "temp|temporary|unlogged|local|global|table") {}
                self.touch(Effect::Migration, "SELECT INTO", rest, None)
            }
            "grant" if !follows("as . with") => self.add(Effect::Control, "GRANT", granted_on(tokens)),
            _ => {}
        }
    }

    fn count(&self, tokens: Tokens<'_, '_>, sql: &str) -> Option<Count> {
        (self.counts.len() < MOST_COUNTS).then(|| Count::of_rows(tokens, sql))?
    }

    /// After UPDATE: a table, perhaps another name for it, and SET.
    fn sets(mut rest: Tokens<'_, '_>) -> bool {
        let is_in_parentheses = take(&mut rest, "only (");
        take_name(&mut rest).is_some() && (is_in_parentheses || has(&rest[..rest.len().min(3)], "set"))
    }

    fn touch(&mut self, effect: Effect, operation: &str, mut rest: Tokens<'_, '_>, count: Option<Count>) {
        take(&mut rest, "only (");
        let target = take_name(&mut rest).unwrap_or_default();
        // The catalogs hold the roles and the grants, and `pg_settings` can change any setting.
        let is_catalog =
            target.starts_with("pg_catalog.") || (target.starts_with("pg_") && !target.starts_with("pg_temp"));
        self.add(if is_catalog && effect == Effect::Change { Effect::Control } else { effect }, operation, target);
        self.counts.extend(count);
    }

    fn set_by_function(&mut self, rest: Tokens<'_, '_>, sql: &str) -> Result<(), String> {
        let arguments: Vec<_> = rest.iter().take(5).collect();
        match arguments[..] {
            [_, name, comma, value, end]
                if let Some(name) = name.plain_text()
                    && comma.is(",") =>
            {
                let is_plain = value.plain_text().is_some() && end.is(",") && starts(&rest[5..], "true|false )");
                let sql =
                    text(&rest[..5], sql).filter(|_| is_plain).map(|start| format!("SELECT set_config{start} false)"));
                let step = Move { sql, is_local: starts(&rest[5..], "true") };
                return self.set(&name.to_lowercase(), Some(value).filter(|_| end.is(",")), step);
            }
            // As pg_dump has it. No setting that the gate relies on takes a list.
            [_, _, comma, value, end]
                if comma.is(",") && end.is(",") && value.plain_text().is_some_and(|list| list.contains(',')) => {}
            _ => self.add(Effect::Change, "SET", "any setting".into()),
        }
        self.set("all", None, Move { sql: None, is_local: false })
    }

    /// With no `value` it is one that the gate cannot tell.
    pub(super) fn set(&mut self, name: &str, value: Option<&Token<'_>>, step: Move) -> Result<(), String> {
        let value = value
            .and_then(|token| token.plain_text().map(str::to_lowercase).or_else(|| token.name()))
            .unwrap_or_default();
        let is_kept = ["on", "true", "utf8", "utf-8", "unicode", "sql_ascii", "latin1"].contains(&value.as_str());
        if READING.contains(&name) && !is_kept && value != "default" {
            return Err(format!("{name} must stay as it is: `on`, or UTF8"));
        }
        if ENFORCING.contains(&name) && !is_kept {
            self.add(Effect::Change, "SET", name.into());
        }
        self.moves.extend(MOVING.contains(&name).then_some(step));
        Ok(())
    }
}

pub fn granted_on(tokens: Tokens<'_, '_>) -> String {
    let mut rest = tokens.iter().position(|token| token.is("on")).map_or(&[][..], |at| &tokens[at + 1..]);
    take(&mut rest, "table");
    take_name(&mut rest).filter(|_| starts(rest, "to|from|,")).unwrap_or_default()
}
