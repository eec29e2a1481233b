use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};
use bytes::Bytes;

use super::stream::SENT_AT_ONCE;
use super::{Scrubber, StreamScrubber};

const SECRET: &str = "fafake/~~~???key+fa";

fn in_pieces(text: &[u8], is_live: bool, random: &mut fastrand::Rng) -> Vec<u8> {
    let mut stream = StreamScrubber::new(Arc::new(Scrubber::new(&[SECRET]).unwrap()), is_live);
    let (mut rest, mut output) = (text, Vec::new());
    while !rest.is_empty() {
        let piece = rest.split_off(..random.usize(0..=rest.len().min(12))).unwrap();
        output.extend(stream.feed(Bytes::copy_from_slice(piece)));
    }
    [output, stream.finish().to_vec()].concat()
}

#[test]
fn however_a_text_is_cut_only_its_secrets_change() {
    let random = &mut fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let parts = [SECRET, &SECRET[..2], &SECRET[..9], &SECRET[..SECRET.len() - 1], "x", "\n"];
        let text: String = (0..8).map(|_| random.choice(parts).unwrap()).collect();
        let expected = text.replace(SECRET, &"*".repeat(SECRET.len()));
        assert_eq!(in_pieces(text.as_bytes(), false, random), expected.as_bytes(), "{text:?}");

        let live = in_pieces(text.as_bytes(), true, random);
        let early = live.iter().zip(expected.as_bytes()).filter(|(live, expected)| live != expected).count();
        assert!(live.len() == text.len() && early <= SENT_AT_ONCE * text.matches(SECRET).count(), "{text:?}");
    }
}

#[test]
fn base64_is_found_at_every_offset() {
    let random = &mut fastrand::Rng::with_seed(2);
    for (before, after) in (0..4).flat_map(|before| (0..4).map(move |after| (before, after))) {
        for engine in [BASE64_STANDARD, BASE64_URL_SAFE] {
            let text = engine.encode(format!("{}{SECRET}{}", "u".repeat(before), "v".repeat(after)));
            let blanks = in_pieces(text.as_bytes(), false, random).iter().filter(|&&byte| byte == b'*').count();
            assert!(blanks >= SECRET.len() * 4 / 3 - 1, "{text}");
        }
    }
}

#[test]
fn a_live_message_is_not_held_back() {
    let mut stream = StreamScrubber::new(Arc::new(Scrubber::new(&[SECRET]).unwrap()), true);
    for message in ["data: a\n\n", "ends in fafa"] {
        assert_eq!(stream.feed(message.into()), message);
    }
    assert_eq!(stream.feed("ke".into()), "");
    assert_eq!(stream.feed("!".into()), "ke!");
}

#[test]
fn each_plausible_echo_is_blanked_whole() {
    let scrubber = Scrubber::new(&["k-y/+\"&'%41\\ 0123"]).unwrap();
    for echo in [
        "k-y%2F%2B%22%26%27%2541%5C+0123",
        "k%252Dy%252f%252B%2522%2526%2527%252541%255C%25200123",
        "k-y%25252F%25252B%252522%252526'%25252541%25255C%2525200123",
        r#"k-y\/\u002B\"\u0026\u0027%41\\ 0123"#,
        r#"k-y\\\/+\\\"&'%41\\\\ 0123"#,
        r#"k\x2dy\x2f+"&\'%41\\ 0123"#,
        r"k-y&#x2F;&#43;&quot;&amp;&#039;%41\ 0123",
        r"k-y/+&amp;quot;&amp;amp;&amp;#39;%41\ 0123",
        r"k-y/+\u0026#34;\u0026amp;\u0026#39;%41\\ 0123",
        "k-y%5C%2F%2B%5C%22%26%27%2541%5C%5C%200123",
        "k-y/ \"&'A\\ 0123",
        "6b2d792f2b2226272534315c2030313233",
        "k\0-\0y\0/\0+\0\"\0&\0'\0%\x004\x001\0\\\0 \x000\x001\x002\x003",
    ] {
        assert_eq!(scrubber.text(&format!("({echo})")), format!("({})", "*".repeat(echo.len())), "{echo}");
        let other = echo.replace('3', "4");
        assert_eq!(scrubber.text(&other), other);
    }
}

#[test]
fn base64_is_found_across_a_line_break_at_any_place() {
    let (scrubber, encoded) = (Scrubber::new(&[SECRET]).unwrap(), BASE64_STANDARD.encode(SECRET));
    for line_break in ["\n", "\r\n", "\\n", "%0D%0A", "&#13;\n"] {
        for at in 0..encoded.len() {
            let scrubbed = scrubber.text(&format!("{}{line_break}{}", &encoded[..at], &encoded[at..]));
            let left = scrubbed.replace(line_break, "").replace(['*', '='], "");
            assert!(left.len() <= 5, "{scrubbed}");
        }
    }
}

#[test]
fn a_secret_that_holds_another_is_blanked_whole_across_a_cut() {
    let mut stream =
        StreamScrubber::new(Arc::new(Scrubber::new(&["fake-key", "my-fake-key-and-more"]).unwrap()), false);
    let output = [stream.feed("a my-fake-key-an".into()), stream.feed("d-more!".into()), stream.finish()];
    assert_eq!(output.concat(), b"a ********************!");
}
