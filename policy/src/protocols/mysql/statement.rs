//! Knows a statement by its first words, and searches the rest for anything graver.

use super::names::{Name, identifier, is_keyword, is_obscure, joined_tables, literal, names_after, take_name};
use super::{Change, Dialect, MAX_ACTIONS, MysqlError, SqlAction, Statement};
use crate::protocols::contains_word;
use crate::protocols::sql::SqlEffect::{self, Control, Deletion, Opaque, Read, ReadsSecret, SetsSecret};
use crate::protocols::sql::lexer::TokenKind;
use crate::protocols::sql::names::{Tokens, has, read_write_spans, starts, take};

const MAX_TABLES_NAMED: usize = 32;
/// Of the words that start a change of rows, in one statement.
const MAX_CHANGES: usize = 64;

/// They hold passwords, or their hashes, if they are in the database `mysql`.
const SECRET_TABLES: &str = "user global_priv password_history servers slave_master_info general_log slow_log";
/// They turn a log off.
const CONTROL_SETTINGS: &str = "global persist persist_only sql_log_bin sql_log_off role";
/// They are reserved. Any other could be a table's name, and is taken for one.
const MODIFIERS: &str = "low_priority|high_priority|delayed|ignore";
/// In the body of a routine, what the gate does not read there.
const UNREAD_IN_BODY: &str =
    "alter call create drop execute flush grant install kill load prepare purge rename reset revoke
    shutdown truncate uninstall change stop start use password global persist persist_only sql_log_bin sql_log_off names
    charset character character_set_client sql_mode tx_read_only transaction_read_only write";

impl Statement {
    pub(super) fn add(&mut self, effect: SqlEffect, name: &str, target: Name) {
        // One past the limit shows that it has too many.
        self.actions.extend((self.actions.len() <= MAX_ACTIONS).then(|| SqlAction {
            effect,
            name: name.into(),
            target,
        }));
    }

    /// `may_be_in_body` says that an earlier statement of its query began to define a routine. The server splits the
    /// two by its grammar, so this is judged both as a part of that and as a statement.
    pub(super) fn read(
        &mut self,
        tokens: Tokens<'_, '_>,
        sql: &Source<'_>,
        may_be_in_body: bool,
    ) -> Result<(), MysqlError> {
        if tokens.is_empty() {
            return Ok(());
        }
        let known = self.actions.len();
        match self.lead(tokens, sql) {
            Err(MysqlError::UnknownStatement { .. }) if may_be_in_body => self.search_body(tokens),
            led => led?,
        }
        self.search(tokens)?;
        if self.actions.len() > MAX_ACTIONS {
            return Err(MysqlError::TooLarge);
        }
        if starts(tokens, "explain|describe|desc") && !has(tokens, "analyze") {
            self.actions
                .extract_if(known.., |action| [SqlEffect::Change, Deletion].contains(&action.effect))
                .for_each(drop);
        }
        if self.actions[known..].iter().all(|action| action.effect == ReadsSecret) && !starts(tokens, "execute") {
            let first = tokens.iter().find(|token| token.kind == TokenKind::Word);
            let first = first.map_or_else(String::new, |token| format!("{:.40}", token.text.to_uppercase()));
            let mut tables = Vec::from_iter(names_after(tokens, "from join").take(MAX_TABLES_NAMED));
            tables.extend(tables.is_empty().then(Name::default));
            tables.into_iter().for_each(|table| self.add(Read, &first, table));
        }
        Ok(())
    }

    fn lead(&mut self, tokens: Tokens<'_, '_>, sql: &Source<'_>) -> Result<(), MysqlError> {
        let Some((first, mut rest)) = tokens.split_first() else { return Err(MysqlError::UnexpectedEnd) };
        let word = if first.is("(") { "select".into() } else { first.text.to_ascii_lowercase() };
        let name = word.to_uppercase();
        let whole = Name::default;
        match word.as_str() {
            // Whatever these change is found by the search.
            "select" | "values" | "table" | "with" | "insert" | "replace" | "update" | "do" | "explain"
            | "describe" | "desc" => {}
            "delete" => self.count = sql.count_of_deletion(rest),
            "help" | "get" | "handler" | "checksum" | "check" | "commit" | "rollback" | "savepoint" | "release"
            | "unlock" | "signal" => {}
            "show"
                if starts(rest, "grants|binlog|relaylog") && !starts(rest, "binlog status")
                    || starts(rest, "create user|server") =>
            {
                self.add(ReadsSecret, &name, whole())
            }
            "show" => {}
            "begin" if rest.is_empty() || starts(rest, "work") => {}
            "start" if starts(rest, "transaction") => self.read_write.extend(read_write_spans(rest)),
            "use" => {
                let database = rest.first().and_then(identifier).ok_or(MysqlError::UnexpectedEnd)?;
                self.add(Read, &name, Name::of_database(database.clone()));
                self.changes.push(Change::Use(database));
            }
            "set" if take(&mut rest, "statement") && !starts(rest, "=|:") => {
                let end = rest
                    .iter()
                    .position(|token| token.depth == 0 && token.is("for"))
                    .ok_or(MysqlError::UnexpectedEnd)?;
                self.set(&rest[..end])?;
                let inner = Some(&rest[end + 1..]).filter(|inner| !starts(inner, "set statement"));
                return self.lead(inner.ok_or(MysqlError::UnexpectedEnd)?, sql);
            }
            "set" => self.set(&tokens[1..])?,
            "lock" if !has(rest, "write") && starts(rest, "table|tables") => {}
            "lock" | "optimize" | "repair" | "analyze" if has(rest, "table|tables") => {
                names_after(rest, "table tables ,").for_each(|table| self.add(SqlEffect::Change, &name, table));
            }
            // MariaDB runs the statement that follows.
            "analyze" => {}
            "xa" => self.add(SqlEffect::Change, &name, whole()),
            "load" if starts(rest, "data|xml") && has(&rest[..rest.len().min(4)], "local infile") => {
                self.add(SqlEffect::Change, "LOAD DATA", names_after(rest, "table").next().unwrap_or_default());
            }
            "load" if starts(rest, "data|xml") => self.add(ReadsSecret, "LOAD DATA", whole()),
            "create" | "alter" | "drop" | "rename" | "truncate" => self.define(&name, rest),
            "grant" | "revoke" => {
                self.add(Control, &name, names_after(rest, "on").next().map_or_else(whole, granted_on))
            }
            // A dump begins with it.
            "flush" if has(&rest[..rest.len().min(2)], "table|tables") && !has(rest, ",") => {
                self.add(SqlEffect::Change, &name, whole())
            }
            "flush" => self.add(Control, &name, whole()),
            "prepare" => self.prepare(rest, sql)?,
            "execute"
                if let [statement, using @ ..] = rest
                    && (using.is_empty() || starts(using, "using")) =>
            {
                self.executes = Some(identifier(statement).ok_or(MysqlError::UnexpectedEnd)?.to_lowercase());
            }
            "deallocate" => self.changes.push(Change::Prepare(prepared_name(rest.get(1..).unwrap_or_default())?, None)),
            "kill"
                if let [.., id] = rest
                    && (rest.len() == 1 || (rest.len() == 2 && starts(rest, "query|connection")))
                    && let Ok(id) = id.text.parse() =>
            {
                self.kills = Some(id)
            }
            "change" | "start" if has(rest, "password|master_password|source_password") => {
                self.add(SetsSecret, &name, whole())
            }
            "call" => self.add(Opaque, &name, take_name(&mut rest).unwrap_or_default()),
            "execute" | "kill" | "install" | "uninstall" | "shutdown" | "restart" | "reset" | "purge" | "change"
            | "start" | "stop" | "clone" | "binlog" | "import" | "cache" | "backup" | "load" | "lock" | "begin" => {
                self.add(Opaque, &name, whole())
            }
            _ => return Err(MysqlError::UnknownStatement { word: first.text.escape_debug().take(40).collect() }),
        }
        Ok(())
    }

    fn set(&mut self, tokens: Tokens<'_, '_>) -> Result<(), MysqlError> {
        self.read_write.extend(read_write_spans(tokens));
        for assignment in tokens.split(|token| token.depth == 0 && token.is(",")) {
            let end = assignment.iter().position(|token| token.is("= :")).unwrap_or(assignment.len());
            // A single @ starts a variable of the user's own.
            let is_users = starts(assignment, "@") && !starts(assignment, "@ @");
            // MariaDB takes a string for a setting's name, and undoes its escapes.
            if !is_users && end < assignment.len() && assignment[..end].iter().any(is_obscure) {
                return Err(MysqlError::BareName);
            }
            let names = Vec::from_iter(assignment[..end].iter().filter_map(literal).filter(|_| !is_users));
            let names_any = |words| names.iter().any(|name| contains_word(words, name));
            if names_any("password") {
                self.add(SetsSecret, "SET PASSWORD", Name::default());
            } else if names_any(CONTROL_SETTINGS) {
                self.add(Control, "SET", Name::default());
            } else if names_any("tx_read_only transaction_read_only") {
                self.add(SqlEffect::Change, "SET READ WRITE", Name::default());
            }
            if names_any("names character char charset character_set_client sql_mode") {
                let value = match assignment {
                    [names, value] | [names, value, _, _] if names.is("names") => {
                        Dialect::new(&literal(value).unwrap_or_default(), "")
                    }
                    [.., equals, value] if equals.is("=") && value.kind == TokenKind::Text && names_any("sql_mode") => {
                        literal(value).map_or(Err(MysqlError::UnexpectedEnd), |modes| Dialect::new("utf8", &modes))
                    }
                    _ => Err(MysqlError::UnexpectedEnd),
                };
                self.changes
                    .push(Change::Dialect { is_usual: value.is_ok_and(|dialect| dialect == Dialect::default()) });
            }
        }
        Ok(())
    }

    /// Only a statement that is written out can be read. It is judged each time that it is executed.
    fn prepare(&mut self, rest: Tokens<'_, '_>, sql: &Source<'_>) -> Result<(), MysqlError> {
        let text = match rest {
            [_, from, text] if from.is("from") && text.kind == TokenKind::Text && !sql.is_prepared => {
                Some(text.text[1..text.text.len() - 1].replace("''", "'"))
                    .filter(|text| !text.contains('\\') && text.is_ascii())
            }
            _ => None,
        };
        let inner = text.and_then(|text| super::parse_inner(&text, sql.dialect));
        self.changes.push(Change::Prepare(prepared_name(rest)?, inner));
        Ok(())
    }

    /// A part of a routine's body that starts like no statement, such as `IF a THEN DELETE FROM b`.
    pub(super) fn search_body(&mut self, tokens: Tokens<'_, '_>) {
        let is_unread = |at: &usize| {
            // A type has this word too.
            let is_of_type =
                tokens[*at].is("charset") && tokens[..*at].last().is_some_and(|before| !before.is("set ,"));
            tokens[*at].is(UNREAD_IN_BODY)
                && !is_of_type
                && is_keyword(tokens, *at)
                && !starts(&tokens[at + 1..], "(|set")
        };
        if let Some(at) = (0..tokens.len()).find(is_unread) {
            self.add(Opaque, &tokens[at].text.to_uppercase(), Name::default());
        }
    }

    fn search(&mut self, tokens: Tokens<'_, '_>) -> Result<(), MysqlError> {
        let names_privileges = starts(tokens, "grant|revoke");
        // After that, FOR UPDATE may start a statement, and is no lock.
        let before_no_change = if has(tokens, "set statement") { "key" } else { "for key" };
        let mut changes = 0;
        for (at, token) in
            tokens.iter().enumerate().filter(|(_, token)| matches!(token.kind, TokenKind::Word | TokenKind::Quoted))
        {
            let mut rest = &tokens[at + 1..];
            let before = |back: usize| at.checked_sub(back).map(|at| &tokens[at]);
            let follows = |words| before(1).is_some_and(|token| token.is(words)) && is_keyword(tokens, at - 1);
            let qualifier = || before(2).filter(|_| before(1).is_some_and(|dot| dot.is("."))).and_then(identifier);
            let word = token.text.trim_matches(['`', '"']);
            if contains_word(SECRET_TABLES, word) && !starts(rest, "(") {
                // What stands before a dot may be a keyword, and the dot then stands for the current database.
                for database in qualifier().into_iter().chain([String::new()]) {
                    self.add(ReadsSecret, "SELECT", Name { database, table: word.into() });
                }
            }
            // A function of another database's runs there.
            let is_table = || before(3).is_some_and(|token| token.is("into insert table exists references"));
            self.calls_into.extend((starts(rest, "(") && !is_table()).then(qualifier).flatten());
            if contains_word("load_file", word) && starts(rest, "(") {
                self.add(ReadsSecret, "LOAD_FILE", Name::default());
            }
            if !is_keyword(tokens, at) || !token.is("delete update insert replace identified outfile dumpfile") {
                continue;
            }
            let name = word.to_uppercase();
            let is_event =
                names_privileges || follows("on or") || (follows("before after") && starts(rest, "on|or|of"));
            while take(&mut rest, MODIFIERS) {}
            let (effect, mut targets) = match name.as_str() {
                "IDENTIFIED" if starts(rest, "by|with|via") => (SetsSecret, Vec::new()),
                "OUTFILE" | "DUMPFILE" if follows("into") => (Opaque, Vec::new()),
                "DELETE" if !is_event => (Deletion, joined_tables(rest)),
                "UPDATE" if !is_event && !follows(before_no_change) => (SqlEffect::Change, joined_tables(rest)),
                "INSERT" | "REPLACE" if !is_event && !starts(rest, "(") && !starts(tokens, "load") => {
                    take(&mut rest, "into");
                    (SqlEffect::Change, Vec::from_iter(take_name(&mut rest)))
                }
                _ => continue,
            };
            changes += 1;
            if changes > MAX_CHANGES {
                return Err(MysqlError::TooLarge);
            }
            targets.extend(targets.is_empty().then(Name::default));
            targets.into_iter().for_each(|target| self.add(effect, &name, target));
        }
        Ok(())
    }
}

/// The query that a statement is in.
pub struct Source<'s> {
    pub text: &'s str,
    pub dialect: Dialect,
    /// It is the text of a PREPARE.
    pub is_prepared: bool,
}

impl Source<'_> {
    /// The `FROM` and `WHERE` of a plain DELETE, if they call no function and so can be run for a count.
    fn count_of_deletion(&self, tokens: Tokens<'_, '_>) -> Option<String> {
        let mut rest = tokens;
        take(&mut rest, "from").then(|| take_name(&mut rest))??;
        let is_call = |pair: &[_]| {
            starts(&pair[1..], "(") && identifier(&pair[0]).is_some() && !pair[0].is("where and or not in")
        };
        let is_plain = (rest.is_empty() || starts(rest, "where"))
            && !has(rest, "?|@|limit|returning|into|union|except|intersect|procedure|for|lock")
            && !rest.windows(2).any(is_call);
        let text = &self.text[tokens.first()?.span().start..tokens.last()?.span().end];
        (is_plain && !text.contains("/*") && !text.contains("*/")).then(|| text.into())
    }
}

fn prepared_name(tokens: Tokens<'_, '_>) -> Result<String, MysqlError> {
    // The server compares these by a collation.
    tokens
        .first()
        .and_then(identifier)
        .filter(|name| name.is_ascii())
        .map(|name| name.to_lowercase())
        .ok_or(MysqlError::BareName)
}

/// In `ON shop.*`, the one name is a database's.
fn granted_on(name: Name) -> Name {
    if name.database.is_empty() { Name::of_database(name.table) } else { name }
}
