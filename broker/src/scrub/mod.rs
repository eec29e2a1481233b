//! Keeps a credential out of its host's replies. Each form of it is overwritten with as many asterisks,
//! so that lengths and framing stay true.

mod decode;
mod reply;
mod stream;

use std::ops::Range;

use aho_corasick::{AhoCorasick, Input, MatchKind};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};

pub use self::reply::{prepare_request, scrub_body, scrub_head};
pub use self::stream::Stream;

/// What most encoders escape in a URL.
pub const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A shorter secret would be found in ordinary text, and is not looked for.
const SHORTEST: usize = 8;

pub struct Scrubber {
    /// Longest first.
    forms: Vec<Vec<u8>>,
    /// Finds the first bytes of any form. An automaton for whole tokens would be large, and slow to build.
    starts: AhoCorasick,
}

/// What one search found.
struct Found {
    whole: Vec<Range<usize>>,
    /// From here on, the bytes are the start of a form.
    unfinished: usize,
}

impl Scrubber {
    pub fn new(secrets: &[&str]) -> Result<Self, String> {
        let mut forms: Vec<_> =
            secrets.iter().filter(|secret| secret.len() >= SHORTEST).flat_map(|secret| forms(secret)).collect();
        forms.sort_by(|one, other| other.len().cmp(&one.len()).then_with(|| one.cmp(other)));
        forms.dedup();
        let starts: std::collections::BTreeSet<_> = forms.iter().map(|form| &form[..SHORTEST]).collect();
        let starts = AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(starts);
        Ok(Self { starts: starts.map_err(|cause| format!("replies cannot be searched for it: {cause}"))?, forms })
    }

    pub fn text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.whole(text.as_bytes()).unwrap_or_else(|| text.to_owned().into())).into_owned()
    }

    /// `None` if there is nothing to change.
    fn whole(&self, bytes: &[u8]) -> Option<Bytes> {
        let found = self.search(bytes).whole;
        (!found.is_empty()).then(|| blanked(bytes, found))
    }

    fn search(&self, bytes: &[u8]) -> Found {
        let is_unfinished = |at: &usize| self.forms.iter().any(|form| form.starts_with(&bytes[*at..]));
        let (mut whole, mut unfinished, mut from) = (Vec::new(), None, 0);
        while let Some(at) = self.starts.find(Input::new(bytes).range(from..)).map(|start| start.start()) {
            from = at + 1;
            if let Some(form) = self.forms.iter().find(|form| bytes[at..].starts_with(form)) {
                (from, unfinished) = (at + form.len(), None);
                whole.push(at..from);
            } else if unfinished.is_none() {
                unfinished = Some(at).filter(is_unfinished);
            }
        }
        let mut too_short_to_find = from.max(bytes.len().saturating_sub(SHORTEST - 1))..bytes.len();
        Found { whole, unfinished: unfinished.or_else(|| too_short_to_find.find(is_unfinished)).unwrap_or(bytes.len()) }
    }
}

fn blanked(bytes: &[u8], ranges: Vec<Range<usize>>) -> Bytes {
    let mut bytes = bytes.to_vec();
    ranges.into_iter().for_each(|range| bytes[range].fill(b'*'));
    bytes.into()
}

/// As it is, and as URLs, JSON and Base64 spell it. None is shorter than the secret.
fn forms(secret: &str) -> Vec<Vec<u8>> {
    let in_json = secret.replace('\\', "\\\\").replace('"', "\\\"");
    let mut forms = vec![secret.to_owned(), in_json.replace('/', "\\/")];
    // Go, Gson and .NET each escape what HTML could misread.
    for escaped in ["", "<>&", "<>&='", "<>&+'`"] {
        forms.extend(with_escapes(&in_json, "\\u00", |c| escaped.contains(c)));
    }
    for kept in ["", "-._~", "-._~/", "-._*", "-._~!*'()"] {
        forms.extend(with_escapes(secret, "%", |c| !c.is_ascii_alphanumeric() && !kept.contains(c)));
    }
    // Within a longer text it can start at three places in a group. The characters at its edges depend on that text.
    for before in 0..3 {
        let encoded = BASE64_STANDARD_NO_PAD.encode([&[0; 2][..before], secret.as_bytes()].concat());
        let own = &encoded[(before * 4).div_ceil(3)..(before + secret.len()) * 4 / 3];
        forms.extend([own.to_owned(), own.replace('+', "-").replace('/', "_")]);
    }
    forms.into_iter().map(String::into_bytes).collect()
}

/// With hexadecimal digits in upper case, and in lower. A secret is ASCII.
fn with_escapes(text: &str, mark: &str, is_escaped: impl Fn(char) -> bool) -> [String; 2] {
    [hex::encode_upper, hex::encode].map(|digits: fn([u8; 1]) -> String| {
        text.chars().map(|c| if is_escaped(c) { format!("{mark}{}", digits([c as u8])) } else { c.into() }).collect()
    })
}
