//! The names of tables, and finding them among tokens.

use crate::protocols::sql::lexer::{Token, TokenKind};
use crate::protocols::sql::names::{Tokens, starts, take};

/// An empty database is the connection's, and an empty table stands for the whole database.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub database: String,
    pub table: String,
}

impl Name {
    pub fn of_database(database: String) -> Self {
        Self { database, table: String::new() }
    }

    pub fn within(&self, current: &str) -> Self {
        let database = if self.database.is_empty() { current } else { &self.database };
        Self { database: database.into(), table: self.table.clone() }
    }

    /// Some servers take names that differ in case for one.
    pub fn may_be(&self, other: &Self) -> bool {
        let is_same = |one: &str, other: &str| one.to_lowercase() == other.to_lowercase();
        is_same(&self.database, &other.database) && (self.table.is_empty() || is_same(&self.table, &other.table))
    }
}

pub fn identifier(token: &Token<'_>) -> Option<String> {
    match token.kind {
        TokenKind::Word => Some(token.text.into()),
        TokenKind::Quoted => {
            let mark = &token.text[..1];
            Some(token.text[1..token.text.len() - 1].replace(&mark.repeat(2), mark))
        }
        TokenKind::Text | TokenKind::Other => None,
    }
}

/// A word or a string, as the value of a setting may be either.
pub fn literal(token: &Token<'_>) -> Option<String> {
    let text = token.plain_text().map(str::to_owned).or_else(|| identifier(token));
    text.filter(|text| !text.contains('\\'))
}

/// Whether it is a name or a string that [`literal`] cannot read.
pub fn is_obscure(token: &Token<'_>) -> bool {
    matches!(token.kind, TokenKind::Text | TokenKind::Quoted) && literal(token).is_none()
}

pub fn take_name(tokens: &mut Tokens<'_, '_>) -> Option<Name> {
    // A dot alone stands for the current database.
    take(tokens, ".");
    let (first, rest) = tokens.split_first()?;
    let first = identifier(first)?;
    *tokens = rest;
    match tokens.get(1).and_then(identifier).filter(|_| starts(tokens, ".")) {
        Some(table) => {
            *tokens = &tokens[2..];
            Some(Name { database: first, table })
        }
        None => Some(Name { database: String::new(), table: first }),
    }
}

/// With commas between them.
pub fn take_names(tokens: &mut Tokens<'_, '_>) -> Vec<Name> {
    let mut is_first = true;
    std::iter::from_fn(|| (std::mem::take(&mut is_first) || take(tokens, ",")).then(|| take_name(tokens))?).collect()
}

/// Each name that follows one of `words`.
pub fn names_after<'t>(tokens: Tokens<'t, '_>, words: &'t str) -> impl Iterator<Item = Name> + 't {
    (0..tokens.len()).filter(move |at| tokens[*at].is(words)).filter_map(|at| take_name(&mut &tokens[at + 1..]))
}

/// Every table of a list with joins, which `tokens` start with. It may find too many, and never too few.
pub fn joined_tables(tokens: Tokens<'_, '_>) -> Vec<Name> {
    let depth = tokens.first().map_or(0, |first| first.depth);
    let ends = |at: &usize| tokens[*at].depth <= depth && tokens[*at].is("where set limit") && is_keyword(tokens, *at);
    let ends_in_order = |at: &usize| {
        tokens[*at].depth <= depth && starts(&tokens[*at..], "order by") && !(*at > 0 && tokens[at - 1].is("for"))
    };
    let tokens = &tokens[..(0..tokens.len()).find(|at| ends(at) || ends_in_order(at)).unwrap_or(tokens.len())];
    let table = |at: usize| {
        let mut rest = &tokens[at..];
        let name = take_name(&mut rest).filter(|_| !tokens[at].is("from select"))?;
        // What an operator follows is a column.
        (!starts(rest, "=|<|>|!|+|-|is|in|like|between")).then_some(name)
    };
    (0..tokens.len())
        .filter(|at| *at == 0 || tokens[at - 1].is("from join straight_join using oj , ("))
        .filter_map(table)
        .collect()
}

/// Straight after a dot or an @, any word is only a name.
pub fn is_keyword(tokens: Tokens<'_, '_>, at: usize) -> bool {
    let is_joined = |before: &Token<'_>| before.is(". @") && before.span().end == tokens[at].span().start;
    tokens[at].kind == TokenKind::Word && !tokens[..at].last().is_some_and(is_joined)
}
