//! Splits SQL into statements and tokens, at the very places where the scanners of MySQL and MariaDB do.
//!
//! Those depend on the connection's [`Dialect`], which the gate asks the server for. What the two servers, or their
//! versions, would read differently is refused.

use std::collections::BTreeSet;

use super::MysqlError;
use crate::protocols::sql::lexer::{self, Token, TokenKind};

const MAX_TOKENS: usize = 4_000_000;
const MAX_STATEMENTS: usize = 10_000;
const MAX_DEPTH: u16 = 1000;
/// Every server runs a comment that asks for no later version than this one. MariaDB skips many that are later.
const OLDEST_VERSION: u32 = 50699;
/// MariaDB marks with it what is meant for its own client.
const NO_VERSION: u32 = 999_999;
const MAX_OPTIONAL_VERSIONS: usize = 4;

/// In these, the second byte of a character can be a backslash or a backtick. The last two are for sql_mode.
const UNREADABLE: [&str; 7] = ["big5", "cp932", "gb18030", "gbk", "sjis", "mssql", "oracle"];
/// Modes that include ANSI_QUOTES.
const QUOTING_MODES: [&str; 4] = ["ansi", "db2", "maxdb", "postgresql"];

#[derive(Clone, Copy, PartialEq)]
pub struct Dialect {
    has_escapes: bool,
    has_ansi_quotes: bool,
    is_utf8: bool,
}

impl Default for Dialect {
    fn default() -> Self {
        Self { has_escapes: true, has_ansi_quotes: false, is_utf8: true }
    }
}

impl Dialect {
    /// From the values of `character_set_client` and `sql_mode`.
    pub fn new(character_set: &str, sql_mode: &str) -> Result<Self, MysqlError> {
        let (character_set, sql_mode) = (character_set.to_lowercase(), sql_mode.to_lowercase());
        let modes = || sql_mode.split(',').map(str::trim);
        if let Some(name) = modes().chain([character_set.as_str()]).find(|name| UNREADABLE.contains(name)) {
            return Err(MysqlError::Dialect { name: name.into() });
        }
        Ok(Self {
            has_escapes: modes().all(|mode| mode != "no_backslash_escapes"),
            has_ansi_quotes: modes().any(|mode| QUOTING_MODES.iter().any(|start| mode.starts_with(start))),
            is_utf8: character_set.starts_with("utf8"),
        })
    }
}

/// The tokens of one statement. Beside some stands the mark of the comment that they are in, such as `!80016`, if only
/// some servers run that.
#[derive(Default)]
pub struct Lexed<'s> {
    tokens: Vec<Token<'s>>,
    optional: Vec<(usize, &'s str)>,
}

impl<'s> Lexed<'s> {
    /// Its tokens as each server might see them, with all of them last.
    pub fn readings(self) -> Result<Vec<Vec<Token<'s>>>, MysqlError> {
        let marks = Vec::from_iter(BTreeSet::from_iter(self.optional.iter().map(|(_, mark)| *mark)));
        if marks.len() > MAX_OPTIONAL_VERSIONS || self.tokens.len() << marks.len() > MAX_TOKENS {
            return Err(MysqlError::TooLarge);
        }
        let reading = |run: usize| {
            let is_skipped = |at: usize| {
                let mark = self.optional.binary_search_by_key(&at, |(at, _)| *at).map(|found| self.optional[found].1);
                mark.ok()
                    .and_then(|mark| marks.iter().position(|known| *known == mark))
                    .is_some_and(|bit| run >> bit & 1 == 0)
            };
            self.tokens.iter().enumerate().filter(|(at, _)| !is_skipped(*at)).map(|(_, token)| *token).collect()
        };
        let mut readings: Vec<Vec<_>> = (0..(1 << marks.len()) - 1).map(reading).collect();
        readings.push(self.tokens);
        readings.iter_mut().try_for_each(|tokens| set_depths(tokens))?;
        Ok(readings)
    }
}

fn set_depths(tokens: &mut [Token<'_>]) -> Result<(), MysqlError> {
    let mut depth = 0u16;
    for token in tokens {
        depth = depth.checked_sub((token.text == ")").into()).ok_or(MysqlError::Parentheses)?;
        token.depth = depth;
        depth += u16::from(token.text == "(");
        if depth > MAX_DEPTH {
            return Err(MysqlError::TooLarge);
        }
    }
    if depth == 0 { Ok(()) } else { Err(MysqlError::Parentheses) }
}

/// `text` is `bytes`, with a stand-in for each byte that is not UTF-8. Empty statements are left out.
pub fn statements<'s>(bytes: &[u8], text: &'s str, dialect: Dialect) -> Result<Vec<Lexed<'s>>, MysqlError> {
    let (mut statements, mut current) = (Vec::new(), Lexed::default());
    let (mut at, mut count) = (0, 0);
    // Inside a comment that the server may run: where that ends, and its mark if it is optional.
    let mut open: Option<(usize, Option<&str>)> = None;
    while at < bytes.len() {
        let rest = &bytes[at..];
        if open.take_if(|(end, _)| *end == at).is_some() {
            at += 2;
            continue;
        }
        if let Some((start, version)) = runnable_comment(rest).filter(|_| open.is_none()) {
            let end = at + comment_end(rest, start)?;
            let is_optional = rest[2] == b'M' || version > OLDEST_VERSION;
            open = Some((end, is_optional.then(|| &text[at + 2..at + start])));
            at = if version == NO_VERSION { end } else { at + start };
            continue;
        }
        let (kind, length) = next(rest, dialect)?;
        let span = at..at + length;
        at = span.end;
        // A server that skips the comment would end it elsewhere than one that runs it.
        if open.is_some_and(|(end, _)| at > end) {
            return Err(MysqlError::Comment);
        }
        let Some(kind) = kind else { continue };
        let token = Token { kind, depth: 0, start: span.start as u32, text: &text[span.clone()] };
        let is_read_as_sent = || token.text.as_bytes() == &bytes[span] && (dialect.is_utf8 || token.text.is_ascii());
        if kind == TokenKind::Word && !is_read_as_sent() {
            return Err(MysqlError::BareName);
        }
        match (token.text, open.and_then(|(_, mark)| mark)) {
            (";", Some(_)) => return Err(MysqlError::Comment),
            (";", None) => statements.extend((!current.tokens.is_empty()).then(|| std::mem::take(&mut current))),
            (_, mark) => {
                current.optional.extend(mark.map(|mark| (current.tokens.len(), mark)));
                current.tokens.push(token);
            }
        }
        count += 1;
        if count > MAX_TOKENS || statements.len() >= MAX_STATEMENTS {
            return Err(MysqlError::TooLarge);
        }
    }
    statements.extend((!current.tokens.is_empty()).then_some(current));
    Ok(statements)
}

/// For `/*!50001` and its like: the length of that much, and the version.
fn runnable_comment(rest: &[u8]) -> Option<(usize, u32)> {
    let after = rest.strip_prefix(b"/*!").or_else(|| rest.strip_prefix(b"/*M!"))?;
    let digits =
        Some(after.iter().take(6).take_while(|byte| byte.is_ascii_digit()).count()).filter(|count| *count >= 5);
    let version = &after[..digits.unwrap_or(0)];
    let number = version.iter().fold(0, |number, digit| number * 10 + u32::from(digit - b'0'));
    // MySQL takes only five of six digits, so it may run such a one.
    let number = if version.len() == 6 { number.max(OLDEST_VERSION + 1) } else { number };
    Some((rest.len() - after.len() + version.len(), number))
}

/// Where its `*/` is. A comment inside one that may be run is refused, since the servers nest those differently.
fn comment_end(rest: &[u8], start: usize) -> Result<usize, MysqlError> {
    let end = start + rest[start..].windows(2).position(|pair| pair == b"*/").ok_or(MysqlError::Comment)?;
    let (inside, is_plain) = (&rest[start..=end], start == 2 && rest[2] != b'+');
    let count = |mark: u8| inside.iter().filter(|byte| **byte == mark).count();
    // MySQL reads quotes in a hint.
    let has_open_quote = || {
        let counts = b"'\"`".map(count);
        counts.iter().any(|count| count % 2 == 1)
            || counts.iter().filter(|count| **count > 0).count() > 1
            || count(b'\\') > 0
    };
    let is_nested = !is_plain && inside.windows(2).any(|pair| pair == b"/*");
    if is_nested || count(0) > 0 || (rest[2] == b'+' && has_open_quote()) { Err(MysqlError::Comment) } else { Ok(end) }
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_$".contains(&byte) || byte >= 0x80
}

/// With no kind, it is white space or a comment.
fn next(rest: &[u8], dialect: Dialect) -> Result<(Option<TokenKind>, usize), MysqlError> {
    let run = |holds: fn(u8) -> bool| rest.iter().take_while(|byte| holds(**byte)).count();
    let quoted = |has_escapes| lexer::quoted(rest, has_escapes).ok_or(MysqlError::UnclosedQuote);
    Ok(match rest {
        [b' ' | b'\t'..=b'\r', ..] => (None, 1),
        [b'#', ..] | [b'-', b'-'] | [b'-', b'-', ..=b' ' | 0x7f, ..] => (None, run(|byte| byte != b'\n' && byte != 0)),
        [b'/', b'*', ..] => (None, comment_end(rest, 2)? + 2),
        [b'\'', ..] => (Some(TokenKind::Text), quoted(dialect.has_escapes)?),
        // It may be a string, but only a name could matter.
        [b'"', ..] => (Some(TokenKind::Quoted), quoted(dialect.has_escapes && !dialect.has_ansi_quotes)?),
        [b'`', ..] => (Some(TokenKind::Quoted), quoted(false)?),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => number(rest)?,
        // MySQL takes this for the start of a string.
        [b'$', ..] if rest[1..run(is_in_word)].contains(&b'$') => return Err(MysqlError::BareName),
        [first, ..] if is_in_word(*first) => (Some(TokenKind::Word), run(is_in_word)),
        [byte, ..] if byte.is_ascii_control() || *byte == b'\\' => return Err(MysqlError::ControlCharacter),
        _ => (Some(TokenKind::Other), 1),
    })
}

/// A name may start with digits. But the servers end a fraction or an exponent at a letter, and read on from there.
fn number(rest: &[u8]) -> Result<(Option<TokenKind>, usize), MysqlError> {
    let digits = |from: usize| from + rest[from..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let whole = digits(0);
    let fraction = if rest.get(whole) == Some(&b'.') { digits(whole + 1) } else { whole };
    let end = match &rest[fraction..] {
        [b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => digits(fraction + 2),
        _ => fraction,
    };
    match rest.get(end).is_some_and(|byte| is_in_word(*byte)) {
        false => Ok((Some(TokenKind::Other), end)),
        true if end == whole => Ok((Some(TokenKind::Word), rest.iter().take_while(|byte| is_in_word(**byte)).count())),
        true => Err(MysqlError::JunkAfterNumber),
    }
}
