//! A reply that echoes a secret, cut into pieces.
//!
//! The input is a secret, a list of encoders, the lengths of the pieces, and the text around the echo, each ended by a
//! NUL. The encoders here are written apart from the scrubber's own tables.

#[allow(dead_code)]
#[path = "../../net/src/scrub/forms.rs"]
mod forms;
#[allow(dead_code)]
#[path = "../../net/src/scrub/search.rs"]
mod search;
#[path = "../../net/src/scrub/stream.rs"]
mod stream;

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};
use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use self::search::Scrubber;
use self::stream::{SENT_AT_ONCE, StreamScrubber};

const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'\'');

pub fn echo(input: &[u8]) -> bool {
    let [secret, encoders, cuts, around] = input.splitn(4, |&byte| byte == 0).collect::<Vec<_>>()[..] else {
        return false;
    };
    let is_a_key =
        |secret: &&str| (8..=64).contains(&secret.len()) && secret.bytes().all(|byte| byte.is_ascii_graphic());
    let Some(secret) = str::from_utf8(secret).ok().filter(is_a_key) else { return false };
    // A long run of backslashes can be read in so many ways that the fuzzer would take the search for a hang.
    if secret.matches('\\').count() > 8 {
        return false;
    }
    let Some((&outline, escapings)) = encoders.split_first().filter(|_| !cuts.is_empty()) else { return false };
    let scrubber = Arc::new(Scrubber::new(&[secret]).expect("a short secret can be searched for"));

    let escape = |text: &str| escapings.iter().take(3).fold(text.to_owned(), |text, &kind| escaped(&text, kind));
    let (head, own, tail) = encoded(secret, outline);
    let (before, after) = around.split_at(around.len() / 2);
    let start = [before, escape(&head).as_bytes()].concat();
    let own = escape(&own);
    let text = [&start[..], own.as_bytes(), escape(&tail).as_bytes(), after].concat();

    let at_once = scrubber.whole(&text).expect("the echo is found");
    assert!(at_once[start.len()..][..own.len()].iter().all(|&byte| byte == b'*'), "{own} became {at_once:?}");
    assert!(at_once.len() == text.len() && at_once.iter().zip(&text).all(|(new, old)| new == old || *new == b'*'));
    assert_eq!(in_pieces(&scrubber, &text, cuts, false), at_once, "the cuts change the result");

    // A live stream may let the first few bytes of a form go, and must change nothing else.
    let live = in_pieces(&scrubber, &text, cuts, true);
    assert_eq!(live.len(), text.len());
    let mut due = text.clone();
    for range in scrubber.search(&text).whole {
        due[range.start + SENT_AT_ONCE..range.end].fill(b'*');
    }
    assert!((0..text.len()).all(|at| live[at] == at_once[at] || live[at] == due[at]), "{live:?}");
    true
}

fn in_pieces(scrubber: &Arc<Scrubber>, mut text: &[u8], cuts: &[u8], is_live: bool) -> Vec<u8> {
    let mut stream = StreamScrubber::new(Arc::clone(scrubber), is_live);
    let mut output = Vec::new();
    for &cut in cuts.iter().cycle() {
        let (piece, rest) = text.split_at(text.len().min(cut.into()));
        output.extend(stream.feed(Bytes::copy_from_slice(piece)));
        text = rest;
        if text.is_empty() {
            break;
        }
    }
    output.extend(stream.finish());
    output
}

/// The part that depends on the secret alone, with what comes before and after it.
fn encoded(secret: &str, outline: u8) -> (String, String, String) {
    let offset = usize::from(outline / 8 % 3);
    let engine = match outline % 8 {
        0 => return (String::new(), hex::encode(secret), String::new()),
        1 | 2 => BASE64_STANDARD,
        3 => BASE64_URL_SAFE,
        _ => return (String::new(), secret.into(), String::new()),
    };
    let [low, high] =
        [0, 0xff].map(|byte| engine.encode([&[byte; 2][..offset], secret.as_bytes(), &[byte; 3]].concat()));
    let is_shared = |at: &usize| low.as_bytes()[*at] == high.as_bytes()[*at];
    let start = (0..).find(is_shared).unwrap_or_default();
    let end = (start..).find(|at| !is_shared(at)).unwrap_or_default();
    let mut own = low[start..end].to_owned();
    if outline % 8 == 2 {
        own.insert_str(6, "\r\n");
    }
    (low[..start].into(), own, low[end..].into())
}

fn escaped(text: &str, kind: u8) -> String {
    let json = || serde_json::to_string(text).map(|quoted| quoted[1..quoted.len() - 1].to_owned()).unwrap_or_default();
    match kind % 6 {
        0 => utf8_percent_encode(text, NON_ALPHANUMERIC).to_string(),
        1 => utf8_percent_encode(text, IN_PATH).to_string(),
        2 => json(),
        3 => json().replace('/', "\\/"),
        4 => json().replace('&', "\\u0026").replace('<', "\\u003c").replace('>', "\\u003e"),
        _ => text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;"),
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let secrets = ["fake/key+0123456789==", "%25\\\\&amp;\"'<fake>%", "fafafafafa", "~~~???>>>fake"];
    let encoders: [&[u8]; 6] = [b"\x04", b"\x04\x06\x06", b"\x09\x03\x01", b"\x12\x02", b"\x03\x05\x04\x06", b"\x08"];
    let seed =
        |secret: &str, encoders: &[u8]| [secret.as_bytes(), encoders, b"\x01\x07\x03", b"fake/k fafa%2\\"].join(&0);
    secrets.iter().flat_map(|secret| encoders.map(|encoders| seed(secret, encoders))).collect()
}

#[test]
fn no_form_survives_in_mutated_seeds() {
    let (seeds, random) = (seeds(), &mut fastrand::Rng::with_seed(1));
    let mutated = (0..3000).map(|_| {
        let mut input = seeds[random.usize(..seeds.len())].clone();
        for _ in 0..random.usize(1..6) {
            let at = random.usize(..input.len());
            match random.u8(..3) {
                0 => input[at] = random.u8(1..0x7f),
                1 => input.insert(at, input[random.usize(..input.len())]),
                _ => input.extend_from_within(..at.min(12)),
            }
        }
        input
    });
    assert!(mutated.filter(|input| echo(input)).count() > 1000);
}
