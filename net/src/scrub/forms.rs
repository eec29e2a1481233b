//! The forms in which a server may echo a secret.
//!
//! A form is the secret's bytes, or their Base64, hex or UTF-16. Encoders disagree on which punctuation to escape, and
//! are often stacked. So each mark of punctuation in a form matches any of its spellings, whatever the others have.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};

/// What most encoders escape in a URL.
pub const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A shorter secret would be found in ordinary text, and is not looked for.
const MIN_LENGTH: usize = 8;

/// How many first bytes of each form the fast search looks for.
pub const START_LENGTH: usize = 4;

/// How many escapings may be stacked.
const MAX_LAYERS: usize = 3;

/// Every escape starts with one of these.
const ESCAPE_MARKS: &[u8] = b"%\\&";

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Spelling {
    bytes: Vec<u8>,
    /// Then it matches in either alphabet, and across line breaks.
    is_base64: bool,
}

#[derive(Default)]
pub struct Match {
    /// Of the longest spelling of the whole form.
    pub length: Option<usize>,
    /// The text ends within a spelling.
    pub is_open: bool,
}

impl Spelling {
    pub fn all_of(secret: &str) -> BTreeSet<Self> {
        let bytes = secret.as_bytes();
        if bytes.len() < MIN_LENGTH {
            return BTreeSet::new();
        }
        let plain = [
            bytes.to_vec(),
            percent_decode(bytes).collect(),
            hex::encode(bytes).into(),
            hex::encode_upper(bytes).into(),
            // UTF-16, in either byte order.
            bytes.iter().flat_map(|&byte| [0, byte]).skip(1).collect(),
        ];
        let mut forms = BTreeSet::from(plain.map(|bytes| Self { bytes, is_base64: false }));
        // Base64 also wraps whole URLs and JSON texts, in which the secret was escaped first.
        let wrapped = [
            secret.to_owned(),
            percent_encode(bytes, RESERVED).to_string(),
            percent_encode(bytes, NON_ALPHANUMERIC).to_string(),
            secret.replace('\\', "\\\\").replace('"', "\\\"").replace('/', "\\/"),
        ];
        for bytes in wrapped.iter().flat_map(|text| in_base64(text.as_bytes())) {
            // A line break within its start hides it from the fast search, so the rest is a form too.
            forms.insert(Self { bytes: bytes[START_LENGTH..].to_vec(), is_base64: true });
            forms.insert(Self { bytes, is_base64: true });
        }
        forms.retain(|form| form.bytes.len() >= MIN_LENGTH);
        forms
    }

    /// The first bytes of each of its spellings.
    pub fn starts(&self) -> BTreeSet<Vec<u8>> {
        self.bytes[..START_LENGTH].iter().fold(BTreeSet::from([Vec::new()]), |starts, &byte| {
            let spellings: BTreeSet<&[u8]> = (self.readings(byte).flat_map(spellings))
                .map(|spelling| &spelling[..spelling.len().min(START_LENGTH)])
                .collect();
            let extend =
                |start: &[u8], rest: &[u8]| Vec::from_iter(start.iter().chain(rest).take(START_LENGTH).copied());
            starts.iter().flat_map(|start| spellings.iter().map(move |spelling| extend(start, spelling))).collect()
        })
    }

    /// How `text` matches from its first byte on.
    pub fn match_at(&self, text: &[u8]) -> Match {
        let mut found = Match::default();
        let is_literal = |(own, seen): &(&u8, &u8)| own == seen && !ESCAPE_MARKS.contains(seen);
        let literal = self.bytes.iter().zip(text).take_while(is_literal).count();
        // A mark such as `%` may stand for itself or start an escape, so several readings can be alive at once.
        let mut ends = vec![literal];
        let mut next = Vec::new();
        for (index, &byte) in self.bytes.iter().enumerate().skip(literal) {
            if self.is_base64 && index >= START_LENGTH {
                for line_break in *b"\r\n" {
                    next.extend(ends.iter().flat_map(|&at| after(text, at, line_break, &mut found.is_open)));
                    ends.append(&mut next);
                }
            }
            for reading in self.readings(byte) {
                next.extend(ends.iter().flat_map(|&at| after(text, at, reading, &mut found.is_open)));
            }
            next.sort_unstable();
            next.dedup();
            ends.clear();
            ends.append(&mut next);
            if ends.is_empty() {
                break;
            }
        }
        found.length = ends.last().copied();
        found
    }

    /// The byte, and any that stands for it: forms swap a space and a plus, and Base64 has a second alphabet.
    fn readings(&self, byte: u8) -> impl Iterator<Item = u8> {
        let others: &[u8] = match (byte, self.is_base64) {
            (b'+', true) => b"- ",
            (b'/', true) => b"_",
            (b'+', false) => b" ",
            (b' ', false) => b"+",
            _ => b"",
        };
        [byte].into_iter().chain(others.iter().copied())
    }
}

/// Within a longer text it can start at three places in a group. The characters at its edges depend on that text.
fn in_base64(bytes: &[u8]) -> [Vec<u8>; 3] {
    [0, 1, 2].map(|before: usize| {
        let encoded = BASE64_STANDARD_NO_PAD.encode([&[0; 2][..before], bytes].concat());
        encoded[(before * 4).div_ceil(3)..(before + bytes.len()) * 4 / 3].into()
    })
}

/// The end of each spelling of `byte` that the text has at `at`.
fn after(text: &[u8], at: usize, byte: u8, is_open: &mut bool) -> Vec<usize> {
    if text.get(at).is_some_and(|first| !ESCAPE_MARKS.contains(first)) {
        return Vec::from_iter((text[at] == byte).then_some(at + 1));
    }
    let mut ends = Vec::new();
    let mut candidates = spellings(byte);
    for (index, seen) in text[at..].iter().enumerate() {
        candidates = &candidates[candidates.partition_point(|spelling| spelling[index] < *seen)..];
        candidates = &candidates[..candidates.partition_point(|spelling| spelling[index] == *seen)];
        // One that ends here sorts before those that go on.
        if let Some((_, longer)) = candidates.split_first().filter(|(first, _)| first.len() == index + 1) {
            ends.push(at + index + 1);
            candidates = longer;
        }
        if candidates.is_empty() {
            return ends;
        }
    }
    *is_open = true;
    ends
}

/// Itself, and unless it is a letter, a digit or UTF-16's NUL, each way to escape it and to escape that again. Sorted.
fn spellings(byte: u8) -> &'static [Vec<u8>] {
    static TABLE: [OnceLock<Vec<Vec<u8>>>; 256] = [const { OnceLock::new() }; 256];
    TABLE[usize::from(byte)].get_or_init(|| {
        let mut all = BTreeSet::from([vec![byte]]);
        let mut layer: BTreeSet<_> =
            if byte.is_ascii_alphanumeric() || byte == 0 { BTreeSet::new() } else { escapes(byte) };
        for _ in 1..MAX_LAYERS {
            let outer = layer.iter().flat_map(|inner| escaped_again(inner)).collect();
            all.append(&mut std::mem::replace(&mut layer, outer));
        }
        all.append(&mut layer);
        all.into_iter().collect()
    })
}

/// In URLs, in the strings of JSON and other languages, and in HTML.
fn escapes(byte: u8) -> BTreeSet<Vec<u8>> {
    let mut escapes = vec![format!("&#{byte};"), format!("&#{byte:03};")];
    for digits in [format!("{byte:02X}"), format!("{byte:02x}")] {
        escapes.extend([format!("%{digits}"), format!("\\u00{digits}"), format!("\\x{digits}")]);
        escapes.extend([format!("&#x{digits};"), format!("&#x{};", digits.trim_start_matches('0'))]);
    }
    let short: &[&str] = match byte {
        b'\n' => &["\\n"],
        b'\r' => &["\\r"],
        b'/' => &["\\/"],
        b'\\' => &["\\\\"],
        b'"' => &["\\\"", "&quot;"],
        b'\'' => &["\\'", "&apos;"],
        b'&' => &["&amp;"],
        b'<' => &["&lt;"],
        b'>' => &["&gt;"],
        _ => &[],
    };
    escapes.iter().map(String::as_str).chain(short.iter().copied()).map(Into::into).collect()
}

/// As the usual encoders of URLs, JSON and HTML would pass an escape on.
fn escaped_again(escape: &[u8]) -> [Vec<u8>; 9] {
    let encode = |encoder: &dyn Fn(char) -> Option<String>| {
        escape.iter().map(|&byte| char::from(byte)).map(|c| encoder(c).unwrap_or(c.into())).collect::<String>().into()
    };
    let in_url =
        |c: char, kept: &str| (!c.is_ascii_alphanumeric() && !kept.contains(c)).then(|| format!("%{:02X}", c as u8));
    let in_json = |c: char, marks: &str| marks.contains(c).then(|| format!("\\{c}"));
    let in_html = |c: char| match c {
        '&' => Some("&amp;".to_owned()),
        '"' => Some("&quot;".to_owned()),
        _ => None,
    };
    [
        encode(&|c| in_url(c, "")),
        encode(&|c| in_url(c, "").map(|escape| escape.to_lowercase())),
        encode(&|c| in_url(c, "/'")),
        encode(&|c| in_url(c, "/'&#;")),
        encode(&|c| in_json(c, "\\\"")),
        encode(&|c| in_json(c, "\\\"/")),
        encode(&|c| if c == '&' { Some("\\u0026".into()) } else { in_json(c, "\\\"") }),
        encode(&in_html),
        encode(&|c| if c == '/' { Some("&#x2F;".into()) } else { in_html(c) }),
    ]
}
