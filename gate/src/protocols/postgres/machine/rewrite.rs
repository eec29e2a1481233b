//! The few changes that the gate makes to a query, and how it takes them out of the server's replies again.

use std::collections::VecDeque;
use std::ops::Range;

use super::{Query, wire};

/// A syntax error, which the server quotes.
pub const REFUSED: &str = "stockade_refused_this";
/// Lasts for its transaction only. Unlike SET TRANSACTION, it draws no warning outside a block.
pub const GUARD: &str = "SET transaction_read_only = on;";
/// The name of the gate's own statement and portal.
pub const OWN: &[u8] = b"stockade_held_own";
/// The name of no statement.
pub const ABSENT: &[u8] = b"stockade_held_absent";

#[derive(Default)]
pub struct Rewording {
    /// What the client gets in place of the server's complaint about [`REFUSED`].
    pub refusal: Option<Vec<u8>>,
    /// A name that the server was given, and the client's for it.
    pub alias: Option<(&'static [u8], Vec<u8>)>,
    /// Where each change ends in the text that was sent and in the client's, in characters.
    pub shifts: Vec<(usize, usize)>,
    /// For each statement that was sent, whether it is a [`GUARD`].
    pub guards: VecDeque<bool>,
}

/// The text to send for a Query. `absent` are the names that must not be found.
pub fn query(query: &Query, absent: &[(String, Range<usize>)], needs_guard: bool) -> (Vec<u8>, Rewording) {
    let mut rewording =
        Rewording { alias: absent.first().map(|(name, _)| (ABSENT, name.clone().into())), ..Rewording::default() };
    // In quotes, since the client's name may have had them in place of spaces.
    let quoted = [b"\"", ABSENT, b"\""].concat();
    let mut edits: Vec<_> = absent.iter().map(|(_, span)| (span.clone(), &quoted[..])).collect();
    for statement in query.each().filter(|_| needs_guard) {
        if !statement.is_inert {
            edits.push((statement.span.start..statement.span.start, GUARD.as_bytes()));
            rewording.guards.push_back(true);
        }
        rewording.guards.push_back(false);
    }
    edits.sort_by_key(|(span, _)| span.start);

    let characters = |bytes: &[u8]| String::from_utf8_lossy(bytes).chars().count();
    let (mut text, mut done, mut sent, mut original) = (Vec::new(), 0, 0, 0);
    for (span, new) in edits {
        let kept = &query.text[done..span.start];
        text.extend([kept, new].concat());
        sent += characters(kept) + new.len();
        original += characters(&query.text[done..span.end]);
        rewording.shifts.push((sent, original));
        done = span.end;
    }
    text.extend_from_slice(&query.text[done..]);
    (text, rewording)
}

impl Rewording {
    /// The ErrorResponse for the client.
    pub fn error(&mut self, body: &[u8]) -> Vec<u8> {
        if let Some(refusal) = self.refusal.take_if(|_| wire::text_of_error(body).contains(REFUSED)) {
            return refusal;
        }
        let fields = body.split(|byte| *byte == 0).map(|field| self.field(field).unwrap_or_else(|| field.into()));
        wire::message(b'E', &[&fields.collect::<Vec<_>>().join(&0)])
    }

    fn field(&self, field: &[u8]) -> Option<Vec<u8>> {
        match field.split_first()? {
            (b'M', _) => {
                let (sent, original) = self.alias.as_ref()?;
                let at = field.windows(sent.len()).position(|window| window == *sent)?;
                Some([&field[..at], original, &field[at + sent.len()..]].concat())
            }
            (b'P', digits) => {
                let position: usize = str::from_utf8(digits).ok()?.parse().ok()?;
                let (sent, original) = self.shifts.iter().rfind(|(sent, _)| *sent < position)?;
                Some(format!("P{}", (position - sent).saturating_add(*original)).into())
            }
            _ => None,
        }
    }
}
