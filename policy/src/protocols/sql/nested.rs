//! What a statement does beyond what its first words say. It may find too much, and never too little.

use super::counts::Count;
use super::lexer::{Token, TokenKind};
use super::names::{Tokens, has, starts, take, take_name};
use super::{HELD_PREFIX, SqlAction, SqlEffect, SqlError, Statement, functions};

/// In one statement. Each holds a copy of its text.
const MAX_COUNTS: usize = 4;

const SECRETS: &[&str] = &[
    "pg_authid",
    "pg_shadow",
    "pg_user_mapping",
    "pg_user_mappings",
    "_pg_user_mappings",
    "user_mapping_options",
    "pg_hba_file_rules",
    "pg_read_file",
    "pg_read_file_old",
    "pg_read_binary_file",
    "decrypted_secrets",
];

impl Statement {
    pub(super) fn search(&mut self, tokens: Tokens<'_, '_>, sql: &str) -> Result<(), SqlError> {
        let defines_function = starts(tokens, "create|alter") && has(tokens, "function|procedure|routine");
        // After a dot or an AS, any keyword is only a name. That holds for AS itself.
        let mut next_is_label = false;
        for (at, token) in tokens.iter().enumerate() {
            let is_label = next_is_label;
            next_is_label = token.is(".") || (token.is("as") && !is_label);
            let Some(name) = token.name() else { continue };
            let rest = &tokens[at + 1..];
            let before = at.checked_sub(1).map(|at| &tokens[at]);
            let follows = |words| before.is_some_and(|token| token.is(words));
            // A function of one argument can also be called as if it were a column.
            let is_call = (starts(rest, "(") || follows(".")) && !follows("into table references");
            match name.as_str() {
                _ if name.starts_with(HELD_PREFIX) => {
                    return Err(SqlError::ReservedName);
                }
                _ if SECRETS.contains(&name.as_str()) => self.add(SqlEffect::ReadsSecret, "SELECT", name),
                "set_config" if starts(rest, "(") => self.set_by_function(tokens, at, sql)?,
                _ if is_call && let Some(effect) = functions::effect_of(&name) => self.actions.push(SqlAction {
                    effect,
                    operation_name: "SELECT".into(),
                    target: name,
                    is_contained: false,
                }),
                "into" | "grant" if is_label => {}
                "delete" if is_label && !starts(tokens, "prepare") => {}
                "update" if starts(&tokens[at.saturating_sub(3)..], "for no key update") => {}
                "set" if defines_function => self.set_for_function(rest),
                _ if token.kind == TokenKind::Word => self.search_at(&name, before, &tokens[at..], sql),
                _ => {}
            }
        }
        Ok(())
    }

    /// `tokens` start with `word`.
    fn search_at(&mut self, word: &str, before: Option<&Token<'_>>, tokens: Tokens<'_, '_>, sql: &str) {
        let mut rest = &tokens[1..];
        let follows = |words| before.is_some_and(|token| token.is(words));
        match word {
            "delete" if !follows("select , .") && take(&mut rest, "from") => {
                self.touch(SqlEffect::Deletion, "DELETE", rest, self.count(tokens, sql))
            }
            // In a MERGE. Its target is the last that was seen.
            "delete" if follows("then") => {
                let target = self
                    .actions
                    .iter()
                    .rfind(|action| action.operation_name == "MERGE")
                    .map(|action| action.target.clone());
                self.add(SqlEffect::Deletion, "MERGE", target.unwrap_or_default());
            }
            "update" if !follows("for do then on or , grant") && Self::sets(rest) => {
                self.touch(SqlEffect::Change, "UPDATE", rest, self.count(tokens, sql))
            }
            "into" if follows("insert") => self.touch(SqlEffect::Change, "INSERT", rest, None),
            "into" if follows("merge") => self.touch(SqlEffect::Change, "MERGE", rest, None),
            "into" => {
                while take(&mut rest, "temp|temporary|unlogged|local|global|table") {}
                self.touch(SqlEffect::Migration, "SELECT INTO", rest, None)
            }
            "grant" if !follows("with") => self.add(SqlEffect::Control, "GRANT", granted_on(tokens)),
            _ => {}
        }
    }

    fn count(&self, tokens: Tokens<'_, '_>, sql: &str) -> Option<Count> {
        (self.counts.len() < MAX_COUNTS).then(|| Count::of_rows(tokens, sql))?
    }

    /// After UPDATE: a table, perhaps another name for it, and SET.
    fn sets(mut rest: Tokens<'_, '_>) -> bool {
        take_name(&mut rest).is_some() && has(&rest[..rest.len().min(3)], "set")
    }

    fn touch(&mut self, effect: SqlEffect, operation_name: &str, mut rest: Tokens<'_, '_>, count: Option<Count>) {
        let target = take_name(&mut rest).unwrap_or_default();
        // The catalogs hold the roles and the grants, and `pg_settings` can change any setting.
        let is_catalog =
            target.starts_with("pg_catalog.") || (target.starts_with("pg_") && !target.starts_with("pg_temp"));
        if is_catalog && effect == SqlEffect::Deletion {
            self.add(SqlEffect::Control, operation_name, target.clone());
        }
        self.add(
            if is_catalog && effect == SqlEffect::Change { SqlEffect::Control } else { effect },
            operation_name,
            target,
        );
        self.counts.extend(count);
    }
}

pub fn granted_on(tokens: Tokens<'_, '_>) -> String {
    let mut rest = tokens.iter().position(|token| token.is("on")).map_or(&[][..], |at| &tokens[at + 1..]);
    take(&mut rest, "table");
    take_name(&mut rest).filter(|_| starts(rest, "to|from|,")).unwrap_or_default()
}
