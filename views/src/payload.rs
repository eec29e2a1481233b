//! Makes a payload readable, without changing what it says.

use std::collections::BTreeMap;
use std::time::Duration;

use policy::Fields;
use serde::de::IgnoredAny;
use serde_json::Value;

/// Indenting deeper would let a small payload fill much memory.
const MAX_INDENT: usize = 12;

/// Likewise for a JSON Patch, and for the name of a nested field.
const MAX_PATCH_STEPS: usize = 100;
const MAX_COPIES: usize = 4;
const MAX_NAME: usize = 300;

/// JSON gets a line for each value. It is not parsed into one, which would drop repeated names and respell numbers.
pub fn indent_json(text: &str) -> String {
    if serde_json::from_str::<IgnoredAny>(text).is_err() {
        return text.to_owned();
    }
    let mut shown = String::new();
    let mut depth = 0usize;
    let (mut in_string, mut is_escaped, mut starts_line) = (false, false, false);
    for character in text.chars() {
        if in_string {
            (in_string, is_escaped) = (is_escaped || character != '"', !is_escaped && character == '\\');
            shown.push(character);
        } else if !character.is_whitespace() {
            let closes = matches!(character, '}' | ']');
            depth = depth.saturating_sub(closes.into());
            // An empty object or list stays on its line.
            if starts_line != closes {
                shown.extend(["\n", &"  ".repeat(depth.min(MAX_INDENT))]);
            }
            shown.extend([character].into_iter().chain((character == ':').then_some(' ')));
            depth += usize::from(matches!(character, '{' | '['));
            (in_string, starts_line) = (character == '"', matches!(character, '{' | '[' | ','));
        }
    }
    shown
}

/// For a request that replaces its target.
pub fn line_diff(old: &str, new: &str) -> String {
    let diff = similar::TextDiff::configure().timeout(Duration::from_millis(500)).diff_lines(old, new);
    diff.unified_diff().missing_newline_hint(false).to_string()
}

/// For a PATCH, as a merge or as a JSON Patch. `None` unless both are JSON, and it is plain what comes of it.
pub fn field_diff(old: &str, patch: &str) -> Option<String> {
    // Servers differ on which of two fields of one name counts.
    Fields::of_body(patch.as_bytes(), false)
        .ok()
        .filter(|fields| fields.as_sent().all(|(_, values)| values.len() == 1))?;
    let (old, patch): (Value, Value) = (serde_json::from_str(old).ok()?, serde_json::from_str(patch).ok()?);
    let mut new = old.clone();
    match serde_json::from_value::<json_patch::Patch>(patch.clone()) {
        Ok(steps) if steps.len() > MAX_PATCH_STEPS || copies(&steps) > MAX_COPIES => return None,
        Ok(steps) => json_patch::patch(&mut new, &steps).ok()?,
        Err(_) if patch.is_array() && !old.is_array() => return None,
        Err(_) => merge(&mut new, patch),
    }
    let [old, new] = [&old, &new].map(|value| leaves(String::new(), value));
    let [known_old, known_new] = [&old, &new].map(|all| BTreeMap::from_iter(all.iter().cloned()));
    let mut lines = String::new();
    for (name, value) in new.iter().filter(|(name, value)| known_old.get(name) != Some(value)) {
        lines.extend(known_old.get(name).map(|before| format!("-{name}: {before}\n")));
        lines += &format!("+{name}: {value}\n");
    }
    lines.extend(
        old.iter().filter(|(name, _)| !known_new.contains_key(name)).map(|(name, value)| format!("-{name}: {value}\n")),
    );
    Some(lines)
}

/// Each can double the document.
fn copies(steps: &json_patch::Patch) -> usize {
    steps
        .iter()
        .filter(|step| matches!(step, json_patch::PatchOperation::Copy(_) | json_patch::PatchOperation::Move(_)))
        .count()
}

/// A null stays, since one server takes it for a value and another for a removal.
fn merge(target: &mut Value, patch: Value) {
    match (target, patch) {
        (Value::Object(target), Value::Object(patch)) => {
            patch.into_iter().for_each(|(name, value)| merge(target.entry(name).or_insert(Value::Null), value));
        }
        (target, patch) => *target = patch,
    }
}

/// Each value that holds no other, by a name such as `items.0.id`.
fn leaves(name: String, value: &Value) -> Vec<(String, &Value)> {
    let within = |key: String| if name.is_empty() { key } else { format!("{name:.MAX_NAME$}.{key}") };
    let spelled = |key: &String| {
        if key.is_empty() || key.contains(['.', '"', ':', '\n']) {
            Value::from(key.as_str()).to_string()
        } else {
            key.clone()
        }
    };
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            fields.iter().flat_map(|(key, value)| leaves(within(spelled(key)), value)).collect()
        }
        Value::Array(items) if !items.is_empty() => {
            items.iter().enumerate().flat_map(|(index, value)| leaves(within(index.to_string()), value)).collect()
        }
        _ => vec![(name, value)],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_shows_what_it_takes_out_of_a_list_and_not_what_it_leaves_alone() {
        let diff = field_diff(r#"{"members": ["a", "b"], "name": "x"}"#, r#"{"members": ["a"]}"#);
        assert_eq!(diff.as_deref(), Some("-members.1: \"b\"\n"));
    }

    #[test]
    fn a_change_of_type_a_null_and_a_json_patch_each_show() {
        let old = r#"{"on": "false", "limits": {"cpu": 1}, "note": null}"#;
        for (patch, diff) in [
            (r#"{"on": false}"#, Some("-on: \"false\"\n+on: false\n")),
            (r#"{"limits": null}"#, Some("+limits: null\n-limits.cpu: 1\n")),
            (r#"{"note": "null"}"#, Some("-note: null\n+note: \"null\"\n")),
            (r#"[{"op": "replace", "path": "/limits/cpu", "value": 8}]"#, Some("-limits.cpu: 1\n+limits.cpu: 8\n")),
            (r#"[{"op": "remove", "path": "/on"}]"#, Some("-on: \"false\"\n")),
            (r#"[{"op": "remove", "path": "/absent"}]"#, None),
            (r#"{"on": true, "on": "false"}"#, None),
        ] {
            assert_eq!(field_diff(old, patch).as_deref(), diff, "{patch}");
        }
    }

    #[test]
    fn laying_out_changes_only_the_spaces_between_values() {
        let laid = "{\n  \"a\": 1.50,\n  \"a\": [],\n  \"b\": [\n    \"x, {\\\"y\\\\\"\n  ]\n}";
        assert_eq!(indent_json(r#"{"a":1.50, "a":[ ],"b":["x, {\"y\\"]}"#), laid);
        assert_eq!(indent_json("{not json"), "{not json");
    }
}
