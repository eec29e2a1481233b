//! Reads keywords and names off the front of a list of tokens.

use std::ops::Range;

use super::MAX_NAME;
use super::lexer::Token;

pub type Tokens<'t, 's> = &'t [Token<'s>];

/// Each part of `phrase` is one word, or several with `|` between them.
pub fn starts(tokens: Tokens<'_, '_>, phrase: &str) -> bool {
    let mut tokens = tokens.iter();
    phrase.split(' ').all(|choices| tokens.next().is_some_and(|token| choices.split('|').any(|word| token.is(word))))
}

pub fn has(tokens: Tokens<'_, '_>, phrase: &str) -> bool {
    (0..tokens.len()).any(|at| starts(&tokens[at..], phrase))
}

/// As `has`, but outside all parentheses.
pub fn has_clause(tokens: Tokens<'_, '_>, phrase: &str) -> bool {
    (0..tokens.len()).any(|at| tokens[at].depth == 0 && starts(&tokens[at..], phrase))
}

/// Takes the phrase away if it is there.
pub fn take(tokens: &mut Tokens<'_, '_>, phrase: &str) -> bool {
    let is_there = starts(tokens, phrase);
    *tokens = &tokens[if is_there { phrase.split(' ').count() } else { 0 }..];
    is_there
}

/// A name of one part, as the server folds it and cuts it short.
pub fn identifier(token: &Token<'_>) -> Option<String> {
    let mut name = token.name()?;
    name.truncate(name.floor_char_boundary(MAX_NAME));
    Some(name)
}

/// Such as `public.users`, in a form that can be put back into SQL.
pub fn take_name(tokens: &mut Tokens<'_, '_>) -> Option<String> {
    let is_in_parentheses = take(tokens, "only") && take(tokens, "(");
    let mut parts = Vec::new();
    while parts.is_empty() || take(tokens, ".") {
        let (first, rest) = tokens.split_first()?;
        let name = identifier(first)?;
        let is_plain = name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_');
        parts.push(if is_plain { name } else { format!("\"{}\"", name.replace('"', "\"\"")) });
        *tokens = rest;
    }
    take(tokens, if is_in_parentheses { ")" } else { "*" });
    Some(parts.join("."))
}

/// With commas between them.
pub fn take_names(tokens: &mut Tokens<'_, '_>) -> Vec<String> {
    let mut is_first = true;
    std::iter::from_fn(|| (std::mem::take(&mut is_first) || take(tokens, ",")).then(|| take_name(tokens))?).collect()
}

/// Takes a whole parenthesis away, if one is next.
pub fn take_group<'t, 's>(tokens: &mut Tokens<'t, 's>) -> Tokens<'t, 's> {
    let Some(open) = tokens.first().filter(|token| token.is("(")) else { return &[] };
    let length =
        tokens.iter().position(|token| token.is(")") && token.depth == open.depth).map_or(tokens.len(), |at| at + 1);
    let (group, rest) = tokens.split_at(length);
    *tokens = rest;
    group
}

/// Where the WRITE of each READ WRITE is.
pub fn read_write_spans(tokens: Tokens<'_, '_>) -> Vec<Range<usize>> {
    tokens.windows(2).filter(|pair| starts(pair, "read write")).map(|pair| pair[1].span()).collect()
}

/// As `sql` has them.
pub fn text(tokens: Tokens<'_, '_>, sql: &str) -> Option<String> {
    Some(sql[tokens.first()?.span().start..tokens.last()?.span().end].to_owned())
}
