//! Marks and hides what looks like a secret, in text that is about to be shown or sent on.
//!
//! A mask covers the secret and no more, since a reviewer must still see what the rest of a command does.

use std::ops::Range;
use std::sync::OnceLock;

use regex_lite::Regex;

struct SecretPattern {
    /// The text holds one of these, in either case, if it matches at all. Most texts hold none.
    hints: &'static [&'static str],
    /// The one group that matches is the secret. `VALUE` and `GAP` stand for the constants.
    regex: &'static str,
    extent: MaskExtent,
}

#[derive(Clone, Copy, PartialEq)]
enum MaskExtent {
    Plain,
    /// Prose can match too, so a plain word does not count.
    UnlessProse,
    /// Where the words of a command are known, it goes on to the end of its word.
    Flag,
}

/// Some words of one command, which may go on over several lines.
const GAP: &str = r"(?:(?:[^\n;|&]|\\\n)*?\s)??";

/// A quoted text or a word.
const VALUE: &str = r#"(?:"((?:[^"\\\n]|\\.)+)"|'([^'\n]+)'|([^\s"'-][^\s"']*))"#;

#[rustfmt::skip]
const PATTERNS: &[SecretPattern] = &[
    SecretPattern {
        hints: &["private key"],
        regex: r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----([A-Za-z0-9+/=\s\\:,]+)",
        extent: MaskExtent::Plain,
    },
    SecretPattern { hints: &["bearer ", "basic "], regex: r"(?i:bearer|basic) +([\w.~+/=-]{12,})", extent: MaskExtent::UnlessProse },
    SecretPattern {
        hints: &["authorization"],
        regex: r#"(?i:authorization)["']?: *["']?(?:(?i:bearer|basic|token|apikey|negotiate|ntlm) +([^\s"'\\]+)|[\w-]+ +([\w-]+=(?:"[^"\n]*"|[^\s"',]+)(?:, *[\w-]+=(?:"[^"\n]*"|[^\s"',]+))*))"#,
        extent: MaskExtent::Plain,
    },
    SecretPattern {
        hints: &["authorization"],
        regex: r#"(?i:authorization)["']?: *["']?(?:[A-Za-z-]{2,16} +)?([^\s"'\\]{8,})"#,
        extent: MaskExtent::UnlessProse,
    },
    SecretPattern {
        hints: &["cookie"],
        regex: r#"(?i:cookie)(?:: *([^\s=;"']+=(?:"[^\s";]+"|[^\s;"']*)(?:; *[^\s=;"']+=(?:"[^\s";]+"|[^\s;"']*))*)|(?:["'] *:| *=) *VALUE)"#,
        extent: MaskExtent::Plain,
    },
    // A pair whose name tells.
    SecretPattern {
        hints: &["\"value\""],
        regex: r#""(?i:name|key)": *"[^"\n]*(?i:passw|secret|token|_key)[^"\n]*",\s*"(?i:value)": *"((?:[^"\\\n]|\\.)+)""#,
        extent: MaskExtent::Plain,
    },
    SecretPattern { hints: &["@"], regex: r"://[^\s/:@]*:([^\s/]+)@", extent: MaskExtent::Plain },
    SecretPattern { hints: &["@"], regex: r"https?://([^\s/:@]{8,})@", extent: MaskExtent::UnlessProse },
    // The value of a field with a telling name: quoted, or up to the next separator.
    SecretPattern {
        hints: &["pass", "pwd", "secret", "token", "key", "credential", "sig"],
        regex: r#"(?i:(?:pass(?:word|wd|phrase)|secret)(?:_\w+)?|_pwd|token|(?:api|access|private|secret)[_-]?key|credentials?|\bsig)["']? *[:=] *(?:"((?:[^"\\\n]|\\.)+)"?|'([^'\n]+)'?|([^\s"'&,;{\[]{4,}))"#,
        extent: MaskExtent::Plain,
    },
    // The forms of well-known keys. In JSON and in escaped text, a line starts after `\n`.
    SecretPattern {
        hints: &["gh", "github_pat_", "glpat-", "sk-", "k_live_", "k_test_", "xox", "hvs.", "hvb.", "ya29.", "aiza", "npm_", "eyj", "akia", "asia"],
        regex: r"(?:\\[nrt]|\b)((?:gh[opsur]_|github_pat_|glpat-|sk-|[sr]k_(?:live|test)_|xox[a-z]-|hv[sb]\.|ya29\.|AIza|npm_|eyJ)[\w.-]{16,}|A[KS]IA[A-Z0-9]{16})",
        extent: MaskExtent::Plain,
    },
    SecretPattern {
        hints: &["-pass", "-secret", "-token", "key"],
        regex: r#"(?:^|[\s"'])--?(?:(?:[a-mo-z]|n[a-np-z])[\w-]*-)?(?:pass(?:word|wd|phrase)?|secret|token|(?:api|access|secret)-?key)(?: +|=)VALUE"#,
        extent: MaskExtent::Flag,
    },
    // One letter means a password to these programs only.
    SecretPattern {
        hints: &["mysql", "mariadb", "7z", "sshpass"],
        regex: r"\b(?:mysql\w*|mariadb[\w-]*|7z[az]?|sshpass) GAP-pVALUE",
        extent: MaskExtent::Flag,
    },
    SecretPattern {
        hints: &["sshpass", "login", "mongo", "redis-cli", "valkey-cli"],
        regex: r"\b(?:(?:sshpass|login|mongo\w*) GAP-p|(?:redis|valkey)-cli GAP-a) +VALUE",
        extent: MaskExtent::Flag,
    },
    SecretPattern {
        hints: &["curl "],
        regex: r#"\bcurl GAP(?:-[a-zA-Z]*u *|--user[ =]+)["']?[^\s:"']+:([^\s"']+)"#,
        extent: MaskExtent::Flag,
    },
];

static COMPILED: [OnceLock<Regex>; PATTERNS.len()] = [const { OnceLock::new() }; PATTERNS.len()];

/// Each line stays a line, and says how much of it is hidden.
pub fn mask(text: &str) -> String {
    hide(text, secrets(text).into_iter().map(|(range, _)| range))
}

pub fn holds_a_secret(text: &str) -> bool {
    !secrets(text).is_empty()
}

/// A flag may be in one word, and its secret in the next.
pub fn mask_words(words: &[String]) -> Vec<String> {
    let secrets = secrets(&words.join(" "));
    let mut start = 0;
    let mask_word = |word: &String| {
        let place = start..start + word.len();
        start = place.end + 1;
        let own = secrets.iter().filter(|(secret, _)| place.contains(&secret.start)).map(|(secret, extent)| {
            let before = &word[..secret.start - place.start];
            let fills_the_word = *extent == MaskExtent::Flag && !before.contains(char::is_whitespace);
            before.len()..if fills_the_word { word.len() } else { secret.end.min(place.end) - place.start }
        });
        hide(word, own)
    };
    words.iter().map(mask_word).collect()
}

/// Enough of a command's words, masked, to fill `length` characters. Masking all of a huge command would be slow.
pub fn masked_first_words(words: impl IntoIterator<Item = impl AsRef<str>>, length: usize) -> Vec<String> {
    let shortened = words.into_iter().take(length).map(|word| maskable_start(word.as_ref(), 16 * length).to_owned());
    mask_words(&Vec::from_iter(shortened))
}

/// The first `length` characters, once it is masked.
pub fn masked_start(text: &str, length: usize) -> String {
    format!("{:.length$}", mask(maskable_start(text, 16 * length)))
}

/// At most `length` bytes. It ends between words, since half a secret would not be known for one.
pub fn maskable_start(text: &str, length: usize) -> &str {
    let start = &text[..text.floor_char_boundary(length)];
    let end = start.rfind([' ', '\n', '/', '&', ',']).filter(|_| start.len() < text.len());
    end.map_or(start, |end| &start[..=end])
}

/// Sorted by their start.
fn secrets(text: &str) -> Vec<(Range<usize>, MaskExtent)> {
    let lowered = text.to_ascii_lowercase();
    let mut found = Vec::new();
    for (SecretPattern { hints, regex, extent }, compiled) in PATTERNS.iter().zip(&COMPILED) {
        if !hints.iter().any(|hint| lowered.contains(hint)) {
            continue;
        }
        let regex = compiled.get_or_init(|| {
            Regex::new(&regex.replace("VALUE", VALUE).replace("GAP", GAP)).expect("the patterns are constant")
        });
        for secret in regex.captures_iter(text).filter_map(|groups| groups.iter().skip(1).flatten().next()) {
            if !(stands_for_one(secret.as_str()) || (*extent == MaskExtent::UnlessProse && is_prose(secret.as_str()))) {
                found.push((secret.range(), *extent));
            }
        }
    }
    found.sort_by_key(|(range, _)| range.start);
    found
}

/// A placeholder, a mask, or a shell's variable.
fn stands_for_one(text: &str) -> bool {
    let is_variable = |name: &str| {
        name.trim_matches(['{', '}'])
            .bytes()
            .all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_')
    };
    ["stockade-placeholder", "[masked:", "$("].iter().any(|start| text.starts_with(start))
        || text.strip_prefix('$').is_some_and(is_variable)
}

fn is_prose(word: &str) -> bool {
    word.len() <= 20
        && word.trim_end_matches(['.', ',']).bytes().skip(1).all(|byte| byte.is_ascii_lowercase() || byte == b'-')
}

/// `secrets` are sorted by their start, and may overlap.
fn hide(text: &str, secrets: impl Iterator<Item = Range<usize>>) -> String {
    let mark = |line: &str| {
        if line.trim().is_empty() { line.to_owned() } else { format!("[masked: {} characters]", line.chars().count()) }
    };
    let mut shown = String::new();
    let mut done = 0;
    let mut secrets = secrets.peekable();
    while let Some(mut secret) = secrets.next() {
        while let Some(next) = secrets.next_if(|next| next.start < secret.end) {
            secret.end = secret.end.max(next.end);
        }
        shown += &text[done..secret.start];
        done = secret.end;
        shown += &text[secret].split('\n').map(mark).collect::<Vec<_>>().join("\n");
    }
    shown + &text[done..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_masked_and_their_surroundings_kept() {
        for (text, expected) in [
            (r#"{"db_password": "a \"b\"", "n": 1}"#, r#"{"db_password": "[masked: 7 characters]", "n": 1}"#),
            ("a=1&access_token=fake1234&b=2", "a=1&access_token=[masked: 8 characters]&b=2"),
            ("authorization: Bearer fake.fake.fake", "authorization: Bearer [masked: 14 characters]"),
            ("authorization: token fakefake", "authorization: token [masked: 8 characters]"),
            ("Authorization: fake1234 next", "Authorization: [masked: 8 characters] next"),
            (r#"authorization: Digest user="a", response="fake""#, "authorization: Digest [masked: 25 characters]"),
            (
                "curl -H 'Authorization: Bearer fake' a.test; ls",
                "curl -H 'Authorization: Bearer [masked: 4 characters]' a.test; ls",
            ),
            ("cookie: a=1; session=fake", "cookie: [masked: 17 characters]"),
            ("curl -H 'Cookie: a=fake' a.test", "curl -H 'Cookie: [masked: 6 characters]' a.test"),
            (r#"{"cookie": "fake"}"#, r#"{"cookie": "[masked: 4 characters]"}"#),
            ("SECRET_KEY_BASE=fake", "SECRET_KEY_BASE=[masked: 4 characters]"),
            (r#"{"name":"DB_PASSWORD","value":"fake"}"#, r#"{"name":"DB_PASSWORD","value":"[masked: 4 characters]"}"#),
            ("postgres://me:fake@db.test/x", "postgres://me:[masked: 4 characters]@db.test/x"),
            ("postgres://me:fa@ke@db.test/x", "postgres://me:[masked: 5 characters]@db.test/x"),
            ("use ghp_fakefakefakefakefake now", "use [masked: 24 characters] now"),
            (r"one\nghp_fakefakefakefakefake", r"one\n[masked: 24 characters]"),
            ("tool --db-password fake --force", "tool --db-password [masked: 4 characters] --force"),
            ("tool --token 'fa ke' x", "tool --token '[masked: 5 characters]' x"),
            ("mysql -u me -pfake shop", "mysql -u me -p[masked: 4 characters] shop"),
            ("mysql -u me \\\n  -pfake", "mysql -u me \\\n  -p[masked: 4 characters]"),
            ("curl -s \\\n--user=me:fake", "curl -s \\\n--user=me:[masked: 4 characters]"),
            ("https://fake1234@git.test/", "https://[masked: 8 characters]@git.test/"),
            ("docker login -p fake a.test", "docker login -p [masked: 4 characters] a.test"),
            ("redis-cli -a fake ping", "redis-cli -a [masked: 4 characters] ping"),
            ("curl -su me:fake a.test", "curl -su me:[masked: 4 characters] a.test"),
            (
                "-----BEGIN PRIVATE KEY-----\nZmFrZQ\n-----END",
                "-----BEGIN PRIVATE KEY-----\n[masked: 6 characters]\n-----END",
            ),
        ] {
            assert_eq!(mask(text), expected);
            assert_eq!(mask(expected), expected);
        }
    }

    #[test]
    fn what_only_speaks_of_a_secret_stays() {
        for text in [
            r#"{"max_tokens": 1000, "key": "name"}"#,
            "Bearer stockade-placeholder-for-api",
            "a task-list",
            r#"curl -H "Authorization: Bearer $X" -H "Authorization: token ${API_TOKEN}" https://a.test/; rm -r b"#,
            "Add basic authentication to the server. Then set a cookie: it should last an hour.",
            "Authorization: implement it properly",
            "psql --no-password shop; docker login --password-stdin a.test; mkdir -pv a; find . -print; mysql -p shop",
        ] {
            assert_eq!(mask(text), text);
        }
    }

    #[test]
    fn a_flag_hides_its_whole_word_and_no_other() {
        let words = ["tool", "--password", "two words", "--token=é é", "Authorization: Bearer fake", "https://a.test/"];
        let expected = "tool|--password|[masked: 9 characters]|--token=[masked: 3 characters]|\
            Authorization: Bearer [masked: 4 characters]|https://a.test/";
        assert_eq!(mask_words(&words.map(String::from)).join("|"), expected);
    }

    #[test]
    fn no_cut_shows_a_part_of_a_secret() {
        for secret in ["https://me:fakefakefake@a.test/", "ghp_fakefakefakefakefake", "password='fake fake fake'"] {
            let text = format!("some words {secret} more words");
            for length in 12..text.len() {
                assert!(!mask(maskable_start(&text, length)).contains("fa"), "{length} of {text}");
            }
        }
    }
}
