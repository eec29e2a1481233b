//! Splits SQL into statements and tokens, at the very places where PostgreSQL's own scanner does.
//!
//! That holds with `standard_conforming_strings` on, in an encoding that keeps ASCII to itself. The gate sees to both.

use super::SqlError;
use std::ops::Range;

const MAX_TOKENS: usize = 4_000_000;
const MAX_STATEMENTS: usize = 10_000;
const MAX_DEPTH: u16 = 1000;

#[derive(Clone, Copy, PartialEq)]
pub enum TokenKind {
    Word,
    /// A name in double quotes.
    Quoted,
    Text,
    /// A number, a parameter, or one character of any other sort.
    Other,
}

#[derive(Clone, Copy)]
pub struct Token<'s> {
    pub kind: TokenKind,
    /// How many parentheses are open around it.
    pub depth: u16,
    pub start: u32,
    pub text: &'s str,
}

impl Token<'_> {
    /// `words` has spaces between its choices.
    pub fn is(&self, words: &str) -> bool {
        matches!(self.kind, TokenKind::Word | TokenKind::Other)
            && words.split_ascii_whitespace().any(|word| word.eq_ignore_ascii_case(self.text))
    }

    /// As the server folds it.
    pub fn name(&self) -> Option<String> {
        match self.kind {
            TokenKind::Word => Some(self.text.to_ascii_lowercase()),
            TokenKind::Quoted => Some(self.text[1..self.text.len() - 1].replace("\"\"", "\"")),
            TokenKind::Text | TokenKind::Other => None,
        }
    }

    /// The content of a string that has no escapes.
    pub fn plain_text(&self) -> Option<&str> {
        let inner = self.text.strip_prefix('\'')?.strip_suffix('\'').filter(|_| self.kind == TokenKind::Text);
        inner.filter(|inner| !inner.contains('\''))
    }

    pub fn span(&self) -> Range<usize> {
        self.start as usize..self.start as usize + self.text.len()
    }
}

/// Empty ones are left out.
pub fn statements(sql: &str) -> Result<Vec<Vec<Token<'_>>>, SqlError> {
    let bytes = sql.as_bytes();
    let mut at = 0;
    let mut count = 0;
    let mut statements = Vec::new();
    let mut tokens = Vec::new();
    let mut depth = 0u16;
    while at < bytes.len() {
        let (kind, length) = next(&bytes[at..])?;
        let text = &sql[at..at + length];
        let start = at as u32;
        at += length;
        let Some(kind) = kind else { continue };
        if text == ";" {
            // A function's body in SQL's own syntax has semicolons. Each part of it is judged as a statement.
            statements.extend((!tokens.is_empty()).then(|| std::mem::take(&mut tokens)));
        } else {
            depth = depth.checked_sub((text == ")").into()).ok_or(SqlError::UnopenedParenthesis)?;
            tokens.push(Token { kind, depth, start, text });
            depth += u16::from(text == "(");
        }
        count += 1;
        if count > MAX_TOKENS || statements.len() >= MAX_STATEMENTS || depth > MAX_DEPTH {
            return Err(SqlError::TooLarge);
        }
    }
    statements.extend((!tokens.is_empty()).then_some(tokens));
    if depth == 0 { Ok(statements) } else { Err(SqlError::UnclosedParenthesis) }
}

fn starts_word(byte: u8) -> bool {
    byte.is_ascii_alphabetic() || byte == b'_' || byte >= 0x80
}

/// With no kind, it is white space or a comment.
fn next(rest: &[u8]) -> Result<(Option<TokenKind>, usize), SqlError> {
    let run = |from: usize, holds: fn(u8) -> bool| from + rest[from..].iter().take_while(|byte| holds(**byte)).count();
    Ok(match rest {
        [b' ' | b'\t' | b'\n' | b'\r' | 0x0c, ..] => (None, 1),
        [b'-', b'-', ..] => (None, run(2, |byte| !b"\n\r".contains(&byte))),
        [b'/', b'*', ..] => (None, comment(rest).ok_or(SqlError::UnclosedComment)?),
        [b'u' | b'U', b'&', b'"', ..] => return Err(SqlError::UnicodeEscapes),
        [b'e' | b'E', b'\'', ..] => (Some(TokenKind::Text), 1 + string(&rest[1..], true)?),
        [b'\'', ..] => (Some(TokenKind::Text), string(rest, false)?),
        [b'"', ..] => (Some(TokenKind::Quoted), quoted(rest, false).ok_or(SqlError::UnclosedName)?),
        [b'$', second, ..] if *second == b'$' || starts_word(*second) => {
            let end = run(1, |byte| starts_word(byte) || byte.is_ascii_digit());
            let mark = rest
                .get(..=end)
                .filter(|mark| mark.ends_with(b"$") && mark.len() <= 256)
                .ok_or(SqlError::StrayDollar)?;
            let length = rest[mark.len()..].windows(mark.len()).position(|window| window == mark);
            (Some(TokenKind::Text), 2 * mark.len() + length.ok_or(SqlError::UnclosedString)?)
        }
        [first, ..] if starts_word(*first) => {
            (Some(TokenKind::Word), run(1, |byte| starts_word(byte) || byte.is_ascii_digit() || byte == b'$'))
        }
        [b'0'..=b'9', ..] | [b'$' | b'.', b'0'..=b'9', ..] => (Some(TokenKind::Other), number(rest)?),
        [byte, ..] if byte.is_ascii_control() || *byte == b'\\' => {
            return Err(SqlError::ControlCharacter);
        }
        _ => (Some(TokenKind::Other), 1),
    })
}

/// Older servers end a number at a letter, and read on from there. Newer ones do not, so neither is risked.
fn number(rest: &[u8]) -> Result<usize, SqlError> {
    let length = 1 + rest[1..]
        .iter()
        .take_while(|byte| starts_word(**byte) || byte.is_ascii_digit() || b".$".contains(byte))
        .count();
    let text = &rest[..length];
    let is_based = matches!(text, [b'0', b'x' | b'X' | b'o' | b'O' | b'b' | b'B', digits @ ..] if digits.iter().all(|digit| digit.is_ascii_hexdigit() || *digit == b'_'));
    let is_decimal = text[1..].iter().all(|byte| byte.is_ascii_digit() || b"._eE".contains(byte));
    if (is_based || is_decimal) && rest.get(length) != Some(&b'\'') {
        Ok(length)
    } else {
        Err(SqlError::JunkAfterNumber)
    }
}

fn comment(rest: &[u8]) -> Option<usize> {
    let mut at = 2;
    let mut depth = 1usize;
    while depth > 0 {
        (at, depth) = match rest.get(at..at + 2)? {
            b"/*" => (at + 2, depth + 1),
            b"*/" => (at + 2, depth - 1),
            _ => (at + 1, depth),
        };
    }
    Some(at)
}

/// Up to the mark that it starts with. Two of those stand for one.
pub fn quoted(rest: &[u8], has_escapes: bool) -> Option<usize> {
    let mut at = 1;
    loop {
        at += match *rest.get(at)? {
            b'\\' if has_escapes => 2,
            byte if byte != rest[0] => 1,
            _ if rest.get(at + 1) == rest.first() => 2,
            _ => return Some(at + 1),
        };
    }
}

/// A string goes on, with the same escapes, if the next one starts on a later line.
fn string(rest: &[u8], has_escapes: bool) -> Result<usize, SqlError> {
    let mut end = 0;
    loop {
        end += quoted(&rest[end..], has_escapes).ok_or(SqlError::UnclosedString)?;
        let mut gap = end;
        while let Some(b' ' | b'\t' | b'\n' | b'\r' | 0x0c) | Some(b'-') = rest.get(gap)
            && let (None, length) = next(&rest[gap..])?
        {
            gap += length;
        }
        if rest.get(gap) != Some(&b'\'') || !rest[end..gap].iter().any(|byte| b"\n\r".contains(byte)) {
            return Ok(end);
        }
        end = gap;
    }
}
