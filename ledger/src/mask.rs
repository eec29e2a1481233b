//! Marks and hides what looks like a secret, in text that is about to be shown or sent on.

use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

/// In each, the one group that matches is the secret.
const PATTERNS: &[&str] = &[
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----([A-Za-z0-9+/=\s\\:,]+)",
    r"\b(?i:bearer|basic) +([\w.~+/=-]{12,})",
    r"\b(?i:authorization): *(?:[A-Za-z][\w-]* +)?(\S{8,}[^\n]*)",
    r"\b(?i:cookie): *([^\n]+)",
    // A pair whose name tells.
    r#""(?i:name|key)": *"[^"\n]*(?i:passw|secret|token|_key)[^"\n]*",\s*"(?i:value)": *"((?:[^"\\\n]|\\.)+)""#,
    r"://[^\s/:@]*:([^\s/@]+)@",
    // The value of a field with a telling name: quoted, or up to the next separator.
    r#"(?i:(?:pass(?:word|wd|phrase)|secret)(?:_\w+)?|token|(?:api|access|private|secret)[_-]?key|cookie|credentials?|\bsig)["']? *[:=] *(?:"((?:[^"\\\n]|\\.)+)"|'([^'\n]+)'|([^\s"'&,;{\[]{4,}))"#,
    // The forms of well-known keys.
    r"\b((?:gh[opsur]_|github_pat_|glpat-|sk-|[sr]k_(?:live|test)_|xox[a-z]-|hv[sb]\.|ya29\.|AIza|npm_|eyJ)[\w.-]{16,}|A[KS]IA[A-Z0-9]{16})",
];

static SECRET: LazyLock<Regex> = LazyLock::new(|| Regex::new(&PATTERNS.join("|")).expect("the patterns are constant"));

/// Each line stays a line, and says how much of it is hidden.
pub fn mask(text: &str) -> String {
    let hide = |found: &Captures<'_>| {
        let (Some(whole), Some(secret)) = (found.get(0), found.iter().skip(1).flatten().next()) else {
            return String::new();
        };
        if secret.as_str().starts_with("stockade-placeholder") {
            return whole.as_str().to_owned();
        }
        let mark = |line: &str| {
            if line.trim().is_empty() {
                line.to_owned()
            } else {
                format!("[masked: {} characters]", line.chars().count())
            }
        };
        let marks: Vec<_> = secret.as_str().split('\n').map(mark).collect();
        [&text[whole.start()..secret.start()], &marks.join("\n"), &text[secret.end()..whole.end()]].concat()
    };
    SECRET.replace_all(text, hide).into_owned()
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
            ("cookie: a=1; session=fake", "cookie: [masked: 17 characters]"),
            ("SECRET_KEY_BASE=fake", "SECRET_KEY_BASE=[masked: 4 characters]"),
            (r#"{"name":"DB_PASSWORD","value":"fake"}"#, r#"{"name":"DB_PASSWORD","value":"[masked: 4 characters]"}"#),
            ("postgres://me:fake@db.test/x", "postgres://me:[masked: 4 characters]@db.test/x"),
            ("use ghp_fakefakefakefakefake now", "use [masked: 24 characters] now"),
            (
                "-----BEGIN PRIVATE KEY-----\nZmFrZQ\n-----END",
                "-----BEGIN PRIVATE KEY-----\n[masked: 6 characters]\n-----END",
            ),
        ] {
            assert_eq!(mask(text), expected);
        }
        for text in [r#"{"max_tokens": 1000, "key": "name"}"#, "Bearer stockade-placeholder-for-api", "a task-list"] {
            assert_eq!(mask(text), text);
        }
    }
}
