//! Finds every form of some secrets in a text.

use std::collections::BTreeMap;
use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind};
use bytes::Bytes;

use super::forms::{START_LENGTH, Spelling};

pub struct Scrubber {
    forms: Vec<Spelling>,
    /// The first bytes of each spelling, in order, with the forms that can start so.
    starts: Vec<(Vec<u8>, Vec<usize>)>,
    /// Finds those. An automaton for whole tokens would be large, and slow to build.
    automaton: AhoCorasick,
}

#[derive(Debug, thiserror::Error)]
#[error("replies cannot be searched for it: {0}")]
pub struct ScrubberError(aho_corasick::BuildError);

/// What one search found.
pub(super) struct Found {
    /// They may overlap.
    pub whole: Vec<Range<usize>>,
    /// From here on, the bytes are the start of a form.
    pub unfinished: usize,
}

impl Scrubber {
    pub fn new(secrets: &[&str]) -> Result<Self, ScrubberError> {
        let forms: Vec<_> = secrets.iter().flat_map(|secret| Spelling::all_of(secret)).collect();
        let mut starts = BTreeMap::<_, Vec<_>>::new();
        for (index, form) in forms.iter().enumerate() {
            for start in form.starts() {
                starts.entry(start).or_default().push(index);
            }
        }
        let automaton = AhoCorasick::builder()
            .kind(Some(AhoCorasickKind::DFA))
            .match_kind(MatchKind::LeftmostFirst)
            .build(starts.keys());
        let automaton = automaton.map_err(ScrubberError)?;
        Ok(Self { forms, starts: starts.into_iter().collect(), automaton })
    }

    pub fn text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.whole(text.as_bytes()).unwrap_or_else(|| text.to_owned().into())).into_owned()
    }

    /// `None` if there is nothing to change.
    pub fn whole(&self, bytes: &[u8]) -> Option<Bytes> {
        let found = self.search(bytes).whole;
        (!found.is_empty()).then(|| blanked(bytes, &found))
    }

    pub(super) fn search(&self, bytes: &[u8]) -> Found {
        let mut whole = Vec::new();
        let mut unfinished = None;
        let mut from = 0;
        while let Some(start) = self.automaton.find(Input::new(bytes).range(from..)) {
            let at = start.start();
            for &form in &self.starts[start.pattern().as_usize()].1 {
                let found = self.forms[form].match_at(&bytes[at..]);
                whole.extend(found.length.map(|length| at..at + length));
                unfinished = unfinished.or(found.is_open.then_some(at));
            }
            from = at + 1;
        }
        let mut too_short_to_find = bytes.len().saturating_sub(START_LENGTH - 1)..bytes.len();
        let unfinished = unfinished.or_else(|| too_short_to_find.find(|&at| self.begins_a_start(&bytes[at..])));
        Found { whole, unfinished: unfinished.unwrap_or(bytes.len()) }
    }

    fn begins_a_start(&self, ending: &[u8]) -> bool {
        let next = self.starts.partition_point(|(start, _)| start[..] < *ending);
        self.starts.get(next).is_some_and(|(start, _)| start.starts_with(ending))
    }
}

pub(super) fn blanked(bytes: &[u8], ranges: &[Range<usize>]) -> Bytes {
    let mut bytes = bytes.to_vec();
    for range in ranges {
        bytes[range.clone()].fill(b'*');
    }
    bytes.into()
}
