//! The stand-in for a dotenv file: the same keys, with a placeholder of a similar shape for each value that may be secret.

use std::path::Path;

use profiles::{Dotenv, DotenvEntry, LoginUrl, Protocol};

pub const PLACEHOLDER: &str = "stockade-placeholder";

const SECRET_WORDS: &[&str] =
    &["PASS", "PWD", "PW", "PIN", "SECRET", "TOKEN", "KEY", "AUTH", "CREDENTIAL", "COOKIE", "SALT", "WEBHOOK", "DSN"];

/// A key that ends in one of these says where or how something runs.
#[rustfmt::skip]
const SETTING_WORDS: &[&str] = &[
    "AGE", "BACKEND", "BUCKET", "BYTES", "CONNECTION", "COUNTRY", "CURRENCY", "DATABASE", "DB", "DEBUG", "DIR", "DOMAIN", "DRIVER",
    "ENCODING", "ENGINE", "ENV", "ENVIRONMENT", "FILE", "FORMAT", "HOME", "HOST", "HOSTNAME", "HOSTS", "INTERVAL", "LANG", "LANGUAGE",
    "LEVEL", "LIMIT", "LOCALE", "LOG", "MODE", "MODEL", "MODULE", "MS", "NAME", "ORIGIN", "ORIGINS", "PATH", "PORT", "PREFIX",
    "PROVIDER", "RATE", "REGION", "SCHEMA", "SECONDS", "SIZE", "STAGE", "TIMEOUT", "TIMEZONE", "TITLE", "TOKENS", "TTL",
    "TYPE", "TZ", "URI", "URL", "USER", "USERNAME", "VERSION", "ZONE",
];

pub fn is_dotenv(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.ends_with(".env") || name.starts_with(".env.") || name == ".dev.vars"
}

fn names_a_secret(key: &str) -> bool {
    let key = key.to_uppercase();
    key.split(['_', '-'])
        .any(|word| SECRET_WORDS.iter().any(|secret| word.ends_with(secret) || word.starts_with(secret)))
}

/// A switch, a small number, or only references to other keys.
pub fn is_plain(key: &str, value: &str) -> bool {
    let is_switch =
        ["", "true", "false", "yes", "no", "on", "off", "null"].iter().any(|word| value.eq_ignore_ascii_case(word));
    let is_small_number = value.len() <= 6 && value.contains(char::is_numeric) && value.parse::<f64>().is_ok();
    let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let is_reference = value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')).is_some_and(is_name);
    is_switch || is_reference || (is_small_number && !names_a_secret(key))
}

/// A long run of letters and digits, as a generated token has.
pub fn looks_random(text: &str) -> bool {
    let mut runs = text.split(|character: char| !character.is_ascii_alphanumeric());
    let is_mixed = |run: &str| run.contains(char::is_numeric) || (run.len() >= 28 && run.contains(char::is_uppercase));
    let is_uuid = |word: &str| word.len() >= 36 && word.split('-').map(str::len).rev().take(4).eq([12, 4, 4, 4]);
    let has_every_kind = |word: &str| {
        word.len() >= 24
            && [char::is_numeric, char::is_uppercase, char::is_lowercase].iter().all(|kind| word.contains(*kind))
    };
    let mut words = text.split(|character: char| !character.is_ascii_alphanumeric() && !"-_".contains(character));
    runs.any(|run| run.len() >= 16 && is_mixed(run)) || words.any(|word| is_uuid(word) || has_every_kind(word))
}

/// Whether both its name and its value show it to be a setting, and no secret.
pub fn is_a_setting(key: &str, value: &str) -> bool {
    let key =
        key.strip_suffix("_CODE").filter(|start| ["LANGUAGE", "COUNTRY", "CURRENCY"].contains(start)).unwrap_or(key);
    let (start, last) = key.rsplit_once('_').unwrap_or(("", key));
    let is_named_so = SETTING_WORDS.iter().any(|word| last.eq_ignore_ascii_case(word)) && !names_a_secret(start);
    let has_login = LoginUrl::parse(value).is_some_and(|url| !url.is_all_references())
        || (value.contains('@') && LoginUrl::parse(value).is_none() && !names_only_a_user(value));
    // A webhook's token is a part of its path.
    let is_a_word = |part: &str| part.len() <= 12 && !part.contains(char::is_uppercase);
    let has_plain_path = value.split_once("://").is_none_or(|(_, rest)| rest.split('/').skip(1).all(is_a_word));
    // As in Oracle's `user/password`.
    let may_be_a_login =
        last.eq_ignore_ascii_case("CONNECTION") && !value.contains("://") && value.contains(['/', ':']);
    is_named_so
        && has_plain_path
        && !may_be_a_login
        && !has_login
        && !value.contains(['?', '=', '\n'])
        && !looks_random(value)
        && !policy::holds_a_secret(&value.replace("${", " "))
}

/// As in `mysql://root@localhost/shop`. In other URLs, what stands there alone is a token.
fn names_only_a_user(url: &str) -> bool {
    let user = url.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@')).map(|(user, _)| user);
    matches!(Protocol::of_url(url), Some(Protocol::Mysql | Protocol::Postgres))
        && user.is_some_and(|user| !user.contains([':', '/']))
}

pub fn is_passed(DotenvEntry { key, value, .. }: &DotenvEntry, Dotenv { pass, pass_if_plain }: &Dotenv) -> bool {
    pass.iter().any(|pattern| pattern.matches(key))
        || (pass_if_plain.iter().any(|pattern| pattern.matches(key))
            && value.as_ref().is_some_and(|value| is_a_setting(key, value)))
}

pub fn keeps_its_value(entry: &DotenvEntry, settings: &Dotenv) -> bool {
    is_passed(entry, settings) || entry.value.as_ref().is_some_and(|value| is_plain(&entry.key, value))
}

/// `own_value` gives what a profile says for a key: its real value, or a credential's placeholder.
pub fn stand_in(entries: &[DotenvEntry], own_value: impl Fn(&DotenvEntry) -> Option<String>) -> String {
    let line = |entry: &DotenvEntry| {
        let value = own_value(entry).unwrap_or_else(|| match &entry.value {
            Some(value) if is_plain(&entry.key, value) && !(entry.is_literal && value.contains('$')) => value.clone(),
            value => shaped_like(value.as_deref().unwrap_or_default()),
        });
        format!(
            "{}{}={}\n",
            if entry.is_exported { "export " } else { "" },
            entry.key,
            quoted(&value, entry.is_literal)
        )
    };
    entries.iter().map(line).collect()
}

/// So that a program which checks its settings still starts. It keeps no more than a value's length and its kind.
fn shaped_like(value: &str) -> String {
    let is_all = |test: fn(&u8) -> bool| !value.is_empty() && value.bytes().all(|byte| test(&byte));
    let is_scheme = |(scheme, _): &(&str, &str)| {
        scheme.len() <= 24 && scheme.bytes().all(|byte| byte.is_ascii_lowercase() || b"+2".contains(&byte))
    };
    if let Some((scheme, rest)) = value.split_once("://").filter(is_scheme) {
        let login = if rest.contains('@') { format!("{PLACEHOLDER}:{PLACEHOLDER}@") } else { String::new() };
        return match rest.starts_with('/') {
            true => format!("{scheme}:///{PLACEHOLDER}"),
            false => format!("{scheme}://{login}{PLACEHOLDER}.invalid/0"),
        };
    }
    match value.as_bytes() {
        [b'{', .., b'}'] => "{}".into(),
        [b'[', .., b']'] => "[]".into(),
        _ if is_all(u8::is_ascii_digit) => format!("1{}", "0".repeat(value.len() - 1)),
        _ if value.contains('.') && value.parse::<f64>().is_ok() => "0.1".into(),
        _ if value.len() >= 16 && is_all(|byte| byte.is_ascii_hexdigit() || *byte == b'-') => {
            value.replace(|digit| digit != '-', "0")
        }
        _ if value.split_once('@').is_some_and(|(_, domain)| domain.contains('.')) && !value.contains(' ') => {
            format!("{PLACEHOLDER}@example.com")
        }
        _ if value.ends_with('=') && !value.contains('\n') => {
            let (prefix, encoded) = value.split_at(if value.starts_with("base64:") { 7 } else { 0 });
            let length = encoded.trim_end_matches('=').len();
            format!("{prefix}{}{}", "A".repeat(length), &encoded[length..])
        }
        _ => format!("{PLACEHOLDER:x<width$}", width = value.len().min(128)),
    }
}

fn quoted(value: &str, is_literal: bool) -> String {
    let is_bare = |byte: u8| {
        byte.is_ascii_alphanumeric() || b"_-.,:/@+=%".contains(&byte) || (!is_literal && b"${}".contains(&byte))
    };
    match () {
        () if value.bytes().all(is_bare) => value.into(),
        () if !value.contains(['\'', '\n']) && (is_literal || !value.contains('$')) => format!("'{value}'"),
        () => format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")),
    }
}
