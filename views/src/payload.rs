//! Makes a payload readable, without changing what it says.

use std::time::Duration;

use policy::Fields;
use serde::de::IgnoredAny;

/// Indenting deeper would let a small payload fill much memory.
const MAX_INDENT: usize = 12;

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

/// For one that sets some of its fields. `None` unless both are JSON.
pub fn field_diff(old: &str, new: &str) -> Option<String> {
    let [old, new] = [old, new].map(|text| Fields::of_body(text.as_bytes(), false).ok());
    let (old, new) = (old?, new?);
    let mut lines = String::new();
    for (name, values) in new.as_sent().filter(|(name, _)| !name.is_empty()) {
        let before = old.values_of(name);
        if before != Some(values) {
            lines.extend(before.into_iter().flatten().map(|value| format!("-{name}: {value:?}\n")));
            lines.extend(values.iter().map(|value| format!("+{name}: {value:?}\n")));
        }
    }
    // A list is replaced whole, and so is anything that gets a plain value.
    let is_replaced = |name: &str| new.values_of(name).is_some_and(|values| !values.contains("{}"));
    for (name, values) in old.as_sent().filter(|(name, _)| new.values_of(name).is_none()) {
        if is_replaced("") || name.match_indices('.').any(|(dot, _)| is_replaced(&name[..dot])) {
            lines.extend(values.iter().map(|value| format!("-{name}: {value:?}\n")));
        }
    }
    Some(lines)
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
    fn laying_out_changes_only_the_spaces_between_values() {
        let laid = "{\n  \"a\": 1.50,\n  \"a\": [],\n  \"b\": [\n    \"x, {\\\"y\\\\\"\n  ]\n}";
        assert_eq!(indent_json(r#"{"a":1.50, "a":[ ],"b":["x, {\"y\\"]}"#), laid);
        assert_eq!(indent_json("{not json"), "{not json");
    }
}
