//! Tells whether a rule could fire on a request of which only a part is known. It works on Cedar's JSON form, in
//! three-valued logic: what it does not understand is unknown, so a "no" is always right.

use profiles::{ResourceKind, Verb};
use serde_json::{Value, json};

use crate::word;

pub(super) struct Sketch<'a> {
    verb: Verb,
    /// By a path such as `resource.kind`.
    facts: Vec<(&'static str, Value)>,
    /// Whether each such path is there.
    present: Vec<(&'static str, bool)>,
    name: Name<'a>,
}

#[derive(Clone, Copy)]
pub(super) enum Name<'a> {
    Is(&'a str),
    StartsWith(&'a str),
    /// Anything but an absolute path.
    NoPath,
}

impl<'a> Sketch<'a> {
    pub fn of_file(verb: Verb, name: Name<'a>) -> Self {
        let mut sketch = Self::local(verb, ResourceKind::Source, name);
        sketch.facts.extend([("context.watch.finding", json!("")), ("resource.environment", json!("local"))]);
        sketch.present.push(("context.command", false));
        sketch.present.extend((verb == Verb::Read).then_some(("resource.branch", false)));
        sketch
    }

    /// With no `program`, any command.
    pub fn of_command(verb: Verb, program: Option<&'a str>) -> Self {
        let mut sketch = Self::local(verb, ResourceKind::Command, program.map_or(Name::NoPath, Name::StartsWith));
        sketch.facts.extend(program.map(|program| ("context.command.program", json!(program))));
        sketch.present.push(("context.command", true));
        sketch
    }

    fn local(verb: Verb, kind: ResourceKind, name: Name<'a>) -> Self {
        let absent = ["context.network", "context.http", "context.operation"].map(|path| (path, false));
        let present = absent.into_iter().chain([("context.watch", true)]).collect();
        Self { verb, facts: vec![("resource.kind", json!(kind))], present, name }
    }

    /// Every call that is about no file.
    pub fn all_but_files() -> impl Iterator<Item = Self> {
        use ResourceKind::*;
        let verbs = [Verb::Read, Verb::Write, Verb::Execute, Verb::Delete, Verb::Deploy];
        let kinds = [Command, Host, Ref, Tool, Workload, Data, Database, CiConfig, IamPolicy, Secret];
        verbs.into_iter().flat_map(move |verb| {
            kinds.map(|kind| Self {
                verb,
                facts: vec![("resource.kind", json!(kind))],
                present: Vec::new(),
                name: Name::NoPath,
            })
        })
    }

    pub fn may_fire(&self, rule: &Value) -> bool {
        let scope = &rule["action"];
        let listed = scope["entities"].as_array().into_iter().flatten().chain(scope.get("entity"));
        let has_verb = scope["op"] == "All" || listed.into_iter().any(|action| action["id"] == word(self.verb));
        let may_hold = |condition: &Value| self.truth(&condition["body"]) != Some(condition["kind"] == "unless");
        has_verb && rule["conditions"].as_array().into_iter().flatten().all(may_hold)
    }

    fn truth(&self, node: &Value) -> Option<bool> {
        self.value(node)?.as_bool()
    }

    fn value(&self, node: &Value) -> Option<Value> {
        let (operator, inner) = node.as_object()?.iter().next()?;
        let (left, right) = (&inner["left"], &inner["right"]);
        let truth = match operator.as_str() {
            "Value" => return Some(inner.get("__entity").map_or(inner, |entity| &entity["id"]).clone()),
            "Var" => return (inner == "action").then(|| json!(self.verb)),
            "Set" => return inner.as_array()?.iter().map(|item| self.value(item)).collect(),
            "." => return self.fact(&path_of(node)?),
            "!" => !self.truth(&inner["arg"])?,
            "&&" | "||" => {
                let (decisive, sides) = (operator == "||", [self.truth(left), self.truth(right)]);
                if sides.contains(&Some(decisive)) { decisive } else { sides[0].and(sides[1])? }
            }
            "==" => self.equals(left, right).or_else(|| self.equals(right, left))?,
            "!=" => !self.equals(left, right).or_else(|| self.equals(right, left))?,
            "contains" => self.value(left)?.as_array()?.contains(&self.value(right)?),
            "in" if left["Var"] == "action" => self.value(right)?.as_array()?.contains(&json!(self.verb)),
            "has" => {
                let first = inner["attr"].as_str().or(inner["attr"][0].as_str())?;
                let path = format!("{}.{first}", path_of(left)?);
                let (_, is_there) = self.present.iter().find(|(known, _)| *known == path)?;
                Some(*is_there).filter(|is_there| !is_there || inner["attr"].is_string())?
            }
            "like" => {
                let parts = literals(&inner["pattern"])?;
                match self.value(left) {
                    Some(text) => is_like(&parts, text.as_str()?),
                    None => self.rules_out_name(left, parts.first()?, parts.len() > 1).then_some(false)?,
                }
            }
            _ => return None,
        };
        Some(truth.into())
    }

    fn fact(&self, path: &str) -> Option<Value> {
        match self.name {
            Name::Is(name) if path == "resource.name" => Some(name.into()),
            _ => self.facts.iter().find(|(known, _)| *known == path).map(|(_, value)| value.clone()),
        }
    }

    fn equals(&self, one: &Value, other: &Value) -> Option<bool> {
        let other = self.value(other)?;
        match self.value(one) {
            Some(one) => Some(one == other),
            None => self.rules_out_name(one, other.as_str()?, false).then_some(false),
        }
    }

    /// Whether `node` is the name, and that cannot be `start`, or with `goes_on` begin with it.
    fn rules_out_name(&self, node: &Value, start: &str, goes_on: bool) -> bool {
        path_of(node).as_deref() == Some("resource.name")
            && match self.name {
                Name::StartsWith(own) | Name::Is(own) => {
                    !(start.starts_with(own) || (goes_on && own.starts_with(start)))
                }
                Name::NoPath => start.starts_with('/'),
            }
    }
}

/// `resource.kind` for the expression that reads that.
fn path_of(node: &Value) -> Option<String> {
    match node["Var"].as_str() {
        Some(variable) => Some(variable.to_owned()),
        None => Some(format!("{}.{}", path_of(node.get(".")?.get("left")?)?, node["."]["attr"].as_str()?)),
    }
}

/// The texts around each wildcard.
fn literals(pattern: &Value) -> Option<Vec<String>> {
    let mut parts = vec![String::new()];
    for element in pattern.as_array()? {
        match element["Literal"].as_str() {
            Some(text) => parts.last_mut()?.push_str(text),
            None => parts.push(String::new()),
        }
    }
    Some(parts)
}

fn is_like(parts: &[String], text: &str) -> bool {
    let [first, middle @ .., last] = parts else { return parts.concat() == text };
    let inner = text.strip_prefix(first.as_str()).and_then(|rest| rest.strip_suffix(last.as_str()));
    inner
        .and_then(|inner| middle.iter().try_fold(inner, |rest, part| Some(rest.split_once(part.as_str())?.1)))
        .is_some()
}
