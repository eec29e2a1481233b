//! An agent's settings as data: read from JSON or TOML, rid of their secrets, and merged with what a session saved.

use std::path::Path;

use anyhow::Result;
use serde_json::{Map, Value};
use workspace::dotenv::{self, PLACEHOLDER};

/// Their keys are the user's own names for variables or headers, so any of their values may be a secret.
const FREE_TABLES: &[&str] = &["env", "environment", "set", "headers", "http_headers", "query_params"];
const SECRET_KEYS: &[&str] = &["apikey", "token", "secret", "password"];
/// The values of these only look random.
const DIGEST_KEYS: &[&str] = &["sha", "hash", "version", "installpath", "installlocation"];

fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|kind| kind == "toml")
}

/// An empty file says nothing.
pub fn parse(path: &Path, bytes: &[u8]) -> Result<Value> {
    let text = encoding_rs::UTF_8.decode(bytes).0;
    let parsed: Option<Map<String, Value>> = match is_toml(path) {
        true => toml::from_str(&text).map_err(|error: toml::de::Error| anyhow::anyhow!("{}", error.message()))?,
        false => jsonc_parser::parse_to_serde_value(&text, &Default::default())?,
    };
    Ok(parsed.unwrap_or_default().into())
}

pub fn print(path: &Path, settings: &Value) -> Result<String> {
    Ok(if is_toml(path) { toml::to_string(settings)? } else { format!("{settings:#}\n") })
}

pub fn take(settings: &mut Value, pointer: &str) -> Option<Value> {
    let (table, key) = pointer.rsplit_once('/')?;
    settings.pointer_mut(table)?.as_object_mut()?.remove(key)
}

/// Adds the place of each value that it changes to `changed`. `place` holds the keys that lead to `value`.
pub fn remove_secrets(value: &mut Value, place: &mut Vec<String>, changed: &mut Vec<String>) {
    match value {
        Value::Object(table) => {
            for (key, inner) in table.iter_mut() {
                place.push(key.clone());
                remove_secrets(inner, place, changed);
                place.pop();
            }
            // The agent would send a placeholder that stands for nothing, in place of the one that works.
            if place == &["env"] {
                table.retain(|_, inner| inner != PLACEHOLDER);
            }
        }
        // Such a rule names what must not happen, and would match nothing once it was changed.
        Value::Array(_) if matches!(&place[..], [.., table, key] if table == "permissions" && key != "allow") => {}
        Value::Array(items) => {
            let words = Vec::from_iter(items.iter().map_while(|item| item.as_str().map(str::to_owned)));
            if place.last().is_some_and(|key| key == "args" || key == "command") {
                for ((masked, word), item) in ledger::mask_words(&words).iter().zip(&words).zip(items.iter_mut()) {
                    if let Some(kept) = argument_without_secret(word, masked) {
                        *item = kept.into();
                        changed.push(place.join("."));
                    }
                }
            }
            items.iter_mut().for_each(|item| remove_secrets(item, place, changed));
        }
        Value::String(text) => {
            let kept = without_secret(text, place);
            changed.extend((kept != *text).then(|| place.join(".")));
            *text = kept;
        }
        _ => {}
    }
}

/// `None` if it stays. `masked` is the word as it reads among the others, where a flag may have named it a secret.
fn argument_without_secret(word: &str, masked: &str) -> Option<String> {
    let is_a_name = |name: &str| name.parse::<profiles::VariableName>().is_ok() && !name.contains(char::is_lowercase);
    if let Some((name, value)) = word.split_once('=').filter(|(name, _)| is_a_name(name)) {
        return (!is_harmless(name, value)).then(|| format!("{name}={PLACEHOLDER}"));
    }
    // Within a longer text, only the secret itself goes.
    let is_whole = masked != word && ledger::mask(word) == word;
    (is_whole && !is_a_reference(word) && !word.starts_with(['/', '~'])).then(|| PLACEHOLDER.into())
}

fn is_a_reference(value: &str) -> bool {
    let braced = ["${", "{env:"].iter().find_map(|start| value.strip_prefix(start)?.strip_suffix('}'));
    let is_upper = |byte: u8| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_';
    braced.or(value.strip_prefix('$')).is_some_and(|name| name.bytes().all(is_upper))
}

fn is_harmless(key: &str, value: &str) -> bool {
    is_a_reference(value) || dotenv::is_plain(key, value) || dotenv::is_a_setting(key, value)
}

fn without_secret(text: &str, place: &[String]) -> String {
    let (table, key) = match place {
        [.., table, key] => (table.as_str(), key.as_str()),
        _ => ("", place.last().map_or("", String::as_str)),
    };
    let ends_with =
        |endings: &[&str]| endings.iter().any(|ending| key.to_lowercase().replace(['_', '-'], "").ends_with(ending));
    if FREE_TABLES.contains(&table) || ends_with(SECRET_KEYS) {
        let (scheme, value) = text.split_at(if text.starts_with("Bearer ") { 7 } else { 0 });
        return if is_harmless(key, value) { text.into() } else { format!("{scheme}{PLACEHOLDER}") };
    }
    let masked = String::from_utf8_lossy(&workspace::without_logins(text.as_bytes())).into_owned();
    // A hook that searches for `password=` holds none. So there, only what looks like a token goes.
    let masked =
        if place.first().is_some_and(|top| top == "hooks") { masked } else { ledger::mask(&masked).to_string() };
    let hide = |word: &str| {
        let bare = word.trim_end_matches(is_separator);
        let is_token = !ends_with(DIGEST_KEYS) && dotenv::looks_random(bare);
        if is_token { word.replacen(bare, PLACEHOLDER, 1) } else { word.into() }
    };
    // A folder of the host may have a random name, and must still be found.
    let is_path = |word: &&str| word.starts_with(['/', '~']) || word.starts_with("\"/");
    let in_word = |word: &str| word.split_inclusive(is_separator).map(hide).collect::<String>();
    masked.split_inclusive(' ').map(|word| if is_path(&word) { word.into() } else { in_word(word) }).collect()
}

fn is_separator(character: char) -> bool {
    !character.is_ascii_alphanumeric() && !"-_".contains(character)
}

/// `own` is the session's file, into which the host's `earlier` settings were once merged. What the host has changed since
/// follows it, and what the session added stays. In `guards`, the host's every entry is put back.
pub fn merge(
    own: Option<&Value>,
    (earlier, host): (Option<&Value>, Option<&Value>),
    place: &str,
    guards: &[&str],
) -> Option<Value> {
    let is_guard = guards
        .iter()
        .any(|guard| place.strip_prefix(guard).is_some_and(|rest| rest.is_empty() || rest.starts_with('/')));
    match (own, host) {
        (Some(Value::Object(own)), None | Some(Value::Object(_))) => {
            let keys = own.keys().chain(host.and_then(Value::as_object).into_iter().flat_map(Map::keys));
            let merged = |key: &String| {
                let hosts = (earlier.and_then(|table| table.get(key)), host.and_then(|table| table.get(key)));
                Some((key.clone(), merge(own.get(key), hosts, &format!("{place}/{key}"), guards)?))
            };
            let table = Map::from_iter(keys.filter_map(merged));
            (host.is_some() || earlier.is_none() || !table.is_empty()).then(|| table.into())
        }
        // The words of a command are one value, where rules and hooks are a set.
        (Some(Value::Array(own)), None | Some(Value::Array(_))) if is_guard => {
            let [earlier, hosts] =
                [earlier, host].map(|list| list.and_then(Value::as_array).map_or(&[][..], Vec::as_slice));
            let added = own.iter().filter(|item| !earlier.contains(item) && !hosts.contains(item));
            let list = Vec::from_iter(hosts.iter().chain(added).cloned());
            (host.is_some() || !list.is_empty()).then(|| list.into())
        }
        (Some(own), None) if is_guard && earlier.is_none() && !is_a_switch_of_guards(place, own) => Some(own.clone()),
        (Some(own), _) if !is_guard && earlier == host => Some(own.clone()),
        _ => host.cloned(),
    }
}

/// With these, one saved value would turn the user's hooks or questions off for every later session.
fn is_a_switch_of_guards(place: &str, value: &Value) -> bool {
    ["/disableAllHooks", "/permissions/defaultMode", "/approval_policy"].contains(&place)
        || place.starts_with("/env/")
        || (["/enabledPlugins/", "/features/", "/hooksConfig/"].iter().any(|table| place.starts_with(table))
            && *value != true)
}
