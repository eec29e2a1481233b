//! SET, RESET and `set_config`, for the settings that the gate relies on or that guard the data.

use super::lexer::Token;
use super::names::{Tokens, starts, take, take_name, text};
use super::{PathChange, SqlEffect, SqlError, Statement};

/// A change to one of these would have the server read SQL otherwise than the gate does.
const READING: &[&str] = &["standard_conforming_strings", "client_encoding", "names"];
const ENFORCING: &[&str] = &["default_transaction_read_only", "transaction_read_only"];
const MOVING: &[&str] = &["search_path", "schema", "role", "authorization", "session_authorization", "all"];
/// They turn off triggers and foreign keys, checks of privileges or of damage, or the server's own log.
const CONTROLLING: &[&str] = &[
    "session_replication_role",
    "event_triggers",
    "lo_compat_privileges",
    "allow_system_table_mods",
    "zero_damaged_pages",
    "ignore_checksum_failure",
    "log_statement",
    "pgaudit.log",
];

/// The controlling setting that a parameter of the login names, if any.
pub fn control_at_login(name: &str, value: &str) -> Option<&'static str> {
    // In `options` a backslash escapes any character, and a dash stands for an underscore.
    let named = if name == "options" { value.replace('\\', "").replace('-', "_") } else { format!("{name}=") };
    let named = named.to_ascii_lowercase();
    CONTROLLING.iter().copied().find(|setting| named.contains(&format!("{setting}=")))
}

impl Statement {
    /// `rest` follows the `operation_name`, which is SET or RESET.
    pub(super) fn set_or_reset(
        &mut self,
        operation_name: &str,
        mut rest: Tokens<'_, '_>,
        sql: &str,
    ) -> Result<(), SqlError> {
        let is_local = !starts(rest, "local .") && take(&mut rest, "local");
        let step = PathChange { sql: text(rest, sql).map(|setting| format!("{operation_name} {setting}")), is_local };
        while !starts(rest, "session .|to|=") && rest.len() > 1 && take(&mut rest, "session") {}
        let name = take_name(&mut rest).ok_or(SqlError::NoSettingName)?.replace('"', "").to_lowercase();
        if operation_name == "RESET" && (READING.contains(&name.as_str()) || CONTROLLING.contains(&name.as_str())) {
            return Ok(());
        }
        take(&mut rest, "to|=");
        self.set(&name, rest.first().filter(|_| rest.len() == 1), step)
    }

    /// `tokens[at]` is the function's name.
    pub(super) fn set_by_function(&mut self, tokens: Tokens<'_, '_>, at: usize, sql: &str) -> Result<(), SqlError> {
        let rest = &tokens[at + 1..];
        match rest {
            [_, name, comma, value, end, last @ ..]
                if let Some(name) = name.plain_text()
                    && comma.is(",") =>
            {
                // With anything around it, the call may not run.
                let is_alone = last.len() == 2
                    && ((at == 1 && starts(tokens, "select")) || (at == 3 && starts(tokens, "select pg_catalog .")));
                let is_plain = is_alone && value.plain_text().is_some() && end.is(",") && starts(last, "true|false )");
                let sql =
                    text(&rest[..5], sql).filter(|_| is_plain).map(|start| format!("SELECT set_config{start} false)"));
                let step = PathChange { sql, is_local: starts(last, "true") };
                return self.set(&name.to_lowercase(), Some(value).filter(|_| end.is(",")), step);
            }
            // As pg_dump has it. No setting that the gate relies on takes these values.
            [_, _, comma, value, end, ..]
                if comma.is(",")
                    && end.is(",")
                    && matches!(value.plain_text(), Some("view" | "view, foreign-table")) => {}
            _ => self.add(SqlEffect::Control, "SET", "any setting".into()),
        }
        self.moves.push(PathChange::UNKNOWN);
        Ok(())
    }

    /// A function's own SET clause. `rest` follows the SET.
    pub(super) fn set_for_function(&mut self, mut rest: Tokens<'_, '_>) {
        let name = take_name(&mut rest).unwrap_or_default().replace('"', "").to_lowercase();
        if CONTROLLING.contains(&name.as_str()) {
            self.add(SqlEffect::Control, "SET", name);
        }
    }

    /// With no `value` it is one that the gate cannot tell.
    fn set(&mut self, name: &str, value: Option<&Token<'_>>, step: PathChange) -> Result<(), SqlError> {
        let value = value
            .and_then(|token| token.plain_text().map(str::to_lowercase).or_else(|| token.name()))
            .unwrap_or_default();
        let is_kept = ["on", "true", "utf8", "utf-8", "unicode", "sql_ascii", "latin1"].contains(&value.as_str());
        if READING.contains(&name) && !is_kept && value != "default" {
            return Err(SqlError::FixedSetting { name: name.into() });
        }
        if ENFORCING.contains(&name) && !is_kept {
            self.add(SqlEffect::Change, "SET", name.into());
        }
        if CONTROLLING.contains(&name) && !["origin", "default"].contains(&value.as_str()) {
            self.add(SqlEffect::Control, "SET", name.into());
        }
        self.moves.extend(MOVING.contains(&name).then_some(step));
        Ok(())
    }
}
