//! What can be told from a rule's text alone, in Cedar's JSON form.

use serde_json::Value;

/// `syntax` is a rule, or a part of one, in Cedar's JSON form.
pub(super) fn any_node(syntax: &Value, is_it: &dyn Fn(&Value) -> bool) -> bool {
    let fields = syntax.as_object().into_iter().flat_map(|object| object.values());
    is_it(syntax) || fields.chain(syntax.as_array().into_iter().flatten()).any(|inner| any_node(inner, is_it))
}

/// The attributes that a `has` or a `.` names.
fn attributes<'n>(node: &'n Value, operator: &str) -> impl Iterator<Item = &'n str> {
    let named = &node[operator]["attr"];
    named.as_array().into_iter().flatten().chain([named]).filter_map(Value::as_str)
}

/// Before the body is read such a test would be false, and the body would never be asked for.
pub(super) fn tests_for_a_body(node: &Value) -> bool {
    attributes(node, "has").any(|name| name.starts_with("body"))
}

pub(super) fn names_the_watch(node: &Value) -> bool {
    let compares = |attribute: &str, is_local: &dyn Fn(&str) -> bool| {
        let holds_a_local_text = |node: &Value| {
            let pattern = node["pattern"].as_array().into_iter().flatten();
            node["Value"].as_str().is_some_and(is_local)
                || is_local(&pattern.map(|part| part["Literal"].as_str().unwrap_or("*")).collect::<String>())
        };
        let reads_it = |side: &Value| attributes(side, ".").any(|name| name == attribute);
        ["==", "like", "contains"].iter().map(|operator| &node[operator]).any(|comparison| {
            (reads_it(&comparison["left"]) || reads_it(&comparison["right"]))
                && any_node(comparison, &holds_a_local_text)
        })
    };
    let is_a_command_line = |name: &str| name.contains(' ') && !name.contains("://");
    attributes(node, "has").chain(attributes(node, ".")).any(|name| ["command", "watch"].contains(&name))
        || compares("kind", &|kind| ["command", "source"].contains(&kind.trim_matches('*')))
        || compares("name", &|name| is_a_command_line(name) && name.starts_with(|first: char| !first.is_uppercase()))
}

pub(super) fn reads_attribute(rule: &Value, names: &[&str]) -> bool {
    any_node(&rule["conditions"], &|node| {
        attributes(node, ".").chain(attributes(node, "has")).any(|name| names.contains(&name))
    })
}

/// It speaks of the session at most, and so forbids all that such a session does.
pub(super) fn forbids_everything(rule: &Value) -> bool {
    let is_of_the_call = |node: &Value| node["Var"].as_str().is_some_and(|variable| variable != "principal");
    rule["action"]["op"] == "All" && rule["resource"]["op"] == "All" && !any_node(&rule["conditions"], &is_of_the_call)
}

/// Whether `wide` fires whenever `narrow` does: it has no condition that `narrow` lacks.
pub(super) fn includes(wide: &Value, narrow: &Value) -> bool {
    let needed = conditions(narrow);
    ["principal", "action", "resource"].iter().all(|scope| wide[scope]["op"] == "All" || wide[scope] == narrow[scope])
        && conditions(wide).iter().all(|(holds, own)| {
            let is_alternative = |other: &&Value| operands(own, "||").contains(other);
            needed.iter().any(|(sense, other)| {
                sense == holds && (other == own || (*holds && operands(other, "||").iter().all(is_alternative)))
            })
        })
}

/// Each expression that must hold, or must not.
fn conditions(rule: &Value) -> Vec<(bool, &Value)> {
    let each = rule["conditions"].as_array().into_iter().flatten().flat_map(|condition| {
        let holds = condition["kind"] == "when";
        operands(&condition["body"], if holds { "&&" } else { "||" }).into_iter().map(move |part| (holds, part))
    });
    each.collect()
}

fn operands<'n>(node: &'n Value, operator: &str) -> Vec<&'n Value> {
    match node.get(operator) {
        Some(both) => [operands(&both["left"], operator), operands(&both["right"], operator)].concat(),
        None => vec![node],
    }
}
