//! The classes that the clouds' operations fall in, and what a call's own parameters add to its class.

use profiles::ResourceKind::{Data, IamPolicy, Secret};
use profiles::Verb;
use serde_json::Value;

use super::contains_word;
use crate::Operation;

/// In bytes, as JSON. Null stands for larger ones.
const MAX_ARGUMENTS: usize = 32 << 10;

/// Names of parameters, without their underscores.
const DELETING: &str = "delete deleteRequest deleteSourceObjects lifecycle";
const CONTROLLING: &str = "policy resourcePolicy acl defaultObjectAcl access pushConfig";
/// Beneath these are the user's own data, whose names mean nothing.
const DATA: &str = "item key fields properties metadata labels tags schema expressionAttributeValues";

/// From the least grave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Read,
    Write,
    Execute,
    /// A write, unless its parameters delete or change permissions.
    Mixed,
    /// It carries SQL.
    Query,
    /// It carries SQL for a database whose functions can write, and which nothing keeps read-only.
    Script,
    Unknown,
    Deploy,
    Control,
    Delete,
    SetSecret,
    Secret,
}

impl Class {
    pub fn named(word: &str) -> Option<Self> {
        Some(match word {
            "read" => Self::Read,
            "write" => Self::Write,
            "execute" => Self::Execute,
            "mixed" => Self::Mixed,
            "query" => Self::Query,
            "script" => Self::Script,
            "unknown" => Self::Unknown,
            "deploy" => Self::Deploy,
            "control" => Self::Control,
            "delete" => Self::Delete,
            "set-secret" => Self::SetSecret,
            "secret" => Self::Secret,
            _ => return None,
        })
    }

    /// For a request that no model has.
    pub fn of_method(method: &str, is_read: bool) -> Self {
        match method {
            "DELETE" => Self::Delete,
            _ if is_read => Self::Read,
            _ => Self::Unknown,
        }
    }

    /// Whether its parameters can change its class, or matter to an approved plan.
    pub fn needs_parameters(self) -> bool {
        (Self::Mixed..=Self::Control).contains(&self)
    }

    /// Null stands for parameters that cannot be read.
    pub fn given(self, parameters: &Value) -> Self {
        match self {
            Self::Mixed | Self::Query if parameters.is_null() => Self::Unknown,
            Self::Mixed => {
                let names = settings(parameters);
                let has = |words| names.iter().any(|(name, _)| contains_word(words, &name.replace('_', "")));
                // AWS's query protocol gives the name of an attribute as a value.
                let names_a_policy = names.iter().any(|(_, value)| *value == "Policy");
                match () {
                    () if has(DELETING) => Self::Delete,
                    () if has(CONTROLLING) || names_a_policy => Self::Control,
                    () => Self::Write,
                }
            }
            Self::Query => {
                let is_sql = |name: &str| {
                    contains_word("statement statements sql sqls sqlStatement sqlStatements query queryString", name)
                };
                let settings = settings(parameters);
                let statements = settings.iter().filter(|(name, _)| is_sql(name));
                let texts = statements.flat_map(|(_, value)| value.as_array().into_iter().flatten().chain([*value]));
                let writes_result = settings.iter().any(|(name, _)| name.to_lowercase().starts_with("destination"));
                let truncates =
                    |(_, value): &(_, &Value)| value.as_str().is_some_and(|text| text.starts_with("WRITE_TRUNCATE"));
                let least =
                    settings.iter().any(truncates).then_some(Self::Delete).or(writes_result.then_some(Self::Unknown));
                texts.filter_map(Value::as_str).map(Self::of_sql).chain(least).max().unwrap_or(Self::Unknown)
            }
            Self::Script => Self::Query.given(parameters).max(Self::Unknown),
            other => other,
        }
    }

    /// The dialects differ, so this goes by every word, those in strings and comments too. It finds too much rather
    /// than too little.
    fn of_sql(sql: &str) -> Self {
        let words = || sql.split(|c: char| !c.is_ascii_alphabetic() && c != '_').filter(|word| !word.is_empty());
        let has = |listed| words().any(|word| contains_word(listed, word));
        let replaces =
            words().zip(words().skip(1)).any(|(or, next)| contains_word("or", or) && contains_word("replace", next));
        let is_single = !sql.trim_end().trim_end_matches(';').contains(';');
        let is_bare =
            sql.trim_start_matches([' ', '\t', '\r', '\n', '(']).starts_with(|c: char| c.is_ascii_alphabetic());
        let starts = |listed| is_single && is_bare && words().next().is_some_and(|word| contains_word(listed, word));
        match () {
            () if has("delete drop truncate overwrite") || replaces => Self::Delete,
            () if has("grant revoke") => Self::Control,
            () if has("call execute alter create merge unload export vacuum") => Self::Unknown,
            () if starts("select with show describe") && !has("insert update into") => Self::Read,
            () if starts("insert update") => Self::Write,
            () => Self::Unknown,
        }
    }

    pub fn operation(self, protocol: &str, name: &str, resource: String) -> Operation {
        let new = |verb, kind| Operation::new(protocol, name, verb, kind, resource);
        match self {
            Self::Read => new(Verb::Read, Data),
            Self::Write => new(Verb::Write, Data),
            Self::Execute => new(Verb::Execute, Data),
            Self::Mixed | Self::Query | Self::Script | Self::Unknown => new(Verb::Execute, Data).unknown(),
            Self::Deploy => new(Verb::Deploy, Data),
            Self::Control => new(Verb::Write, IamPolicy),
            Self::Delete => new(Verb::Delete, Data),
            Self::SetSecret => new(Verb::Write, Secret),
            Self::Secret => new(Verb::Read, Secret),
        }
    }

    /// An operation of this class, with the parameters that an approved plan is compared with.
    pub fn with_arguments(self, operation: Operation, parameters: Value) -> Operation {
        let keeps = (self.needs_parameters() || self == Self::Delete) && !parameters.is_null();
        let kept = || if parameters.to_string().len() <= MAX_ARGUMENTS { parameters } else { Value::Null };
        Operation { arguments: keeps.then(kept), ..operation }
    }
}

/// Each parameter at any depth, but for the user's own data.
fn settings(parameters: &Value) -> Vec<(&str, &Value)> {
    let mut found = Vec::new();
    // With whether the user chose its keys.
    let mut pending = vec![(parameters, false)];
    while let Some((value, has_own_keys)) = pending.pop() {
        pending.extend(value.as_array().into_iter().flatten().map(|item| (item, false)));
        for (name, inner) in value.as_object().into_iter().flatten() {
            if has_own_keys {
                pending.push((inner, false));
            } else if !contains_word(DATA, name) && !inner.is_null() && *inner != Value::Array(Vec::new()) {
                found.push((name.as_str(), inner));
                // DynamoDB lists a batch by the names of its tables.
                pending.push((inner, name == "RequestItems"));
            }
        }
    }
    found
}
