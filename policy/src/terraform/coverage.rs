//! Which calls an approved plan accounts for.
//!
//! The gate cannot tell which process makes a call, and the plan is the session's own file. So a call is compared with
//! what the reviewer was shown, and with nothing else. Where that leaves a doubt, the call is asked about as usual.

use std::collections::{HashMap, HashSet};

use percent_encoding::percent_decode_str;
use profiles::{ResourceKind, Verb};
use serde_json::Value;

use super::{ChangeAction, MAX_SHOWN_CHANGES, PROVIDERS, Plan, ResourceChange, is_stateless, words};
use crate::Operation;

/// Parameters that say nothing of what a call changes.
const PLUMBING: [&str; 7] = ["action", "version", "clienttoken", "clientrequesttoken", "apiversion", "kind", "etag"];
/// The attributes that name a resource.
const NAMING: [&str; 12] = [
    "id",
    "arn",
    "name",
    "bucket",
    "function_name",
    "identifier",
    "cluster_identifier",
    "url",
    "self_link",
    "account_id",
    "role",
    "family",
];
const CREATING: [&str; 6] = ["create", "run", "allocate", "register", "insert", "request"];
const REMOVING: [&str; 9] =
    ["delete", "deregister", "terminate", "detach", "remove", "revoke", "disable", "release", "disassociate"];
/// They stand in an operation's name, and in no type's.
const FILLERS: [&str; 5] = ["configuration", "attribute", "to", "from", "microsoft"];

pub struct Coverage {
    changes: Vec<PlannedChange>,
    /// For each type, the distinct calls that have made one under no name of the plan's.
    unnamed: HashMap<(String, String), HashSet<String>>,
}

struct PlannedChange {
    change: ResourceChange,
    protocol: &'static str,
    type_words: Vec<String>,
    names: HashSet<String>,
    /// Each value that it has after the apply, and before.
    values: [Vec<Value>; 2],
}

impl Coverage {
    /// A plan too long to be shown whole covers nothing.
    pub fn of(plan: Plan) -> Self {
        let is_shown = plan.changes.len() <= MAX_SHOWN_CHANGES;
        let planned = |change: ResourceChange| {
            let (_, protocol, _) =
                PROVIDERS.iter().find(|(name, ..)| *name == change.provider() && is_shown && !change.is_local())?;
            let metadata = [&change.before, &change.after].map(|values| &values["metadata"][0]);
            let named = [&change.before, &change.after]
                .into_iter()
                .chain(metadata)
                .flat_map(|values| NAMING.map(|key| values[key].as_str()));
            let names = named.flatten().flat_map(|name| [name, last_part(name)]).map(str::to_lowercase).collect();
            let values = [&change.after, &change.before].map(|values| leaves(values, &[]));
            Some(PlannedChange { protocol, type_words: words(change.resource_type()), names, values, change })
        };
        Self { changes: plan.changes.into_iter().filter_map(planned).collect(), unnamed: HashMap::new() }
    }

    /// `is_denied` says that the rules deny it as a deletion of data, and do not only ask.
    pub fn covers(&mut self, operation: &Operation, is_denied: bool) -> bool {
        let call = PlannedCall::of(operation);
        if is_denied && !is_stateless(&call.nouns) {
            return false;
        }
        let mut related =
            self.changes.iter().filter(|planned| planned.protocol == operation.protocol && call.is_about(planned));
        if related.clone().any(|planned| call.names(planned) && call.is_within(planned)) {
            return true;
        }
        // The cloud names some resources itself. No more of those are made than the plan has.
        let is_made = |planned: &&PlannedChange| {
            matches!(planned.change.action, ChangeAction::Create | ChangeAction::Replace)
                && CREATING.contains(&call.verb.as_str())
                && call.nouns.last() == planned.type_words.last()
                && NAMING.iter().all(|key| planned.change.after[key].as_str().is_none_or(str::is_empty))
                && call.is_within(planned)
        };
        let count = related.clone().filter(is_made).count();
        let Some(first) = related.find(is_made) else { return false };
        let made = self.unnamed.entry((first.change.resource_type().into(), operation.name.clone())).or_default();
        // A retry has the same token, so it makes nothing more.
        let arguments = operation.arguments.as_ref().map(ToString::to_string).unwrap_or_default();
        let is_retry = arguments.to_lowercase().contains("token") && made.contains(&arguments);
        is_retry
            || (made.len() < count
                && made.insert(if made.contains(&arguments) { made.len().to_string() } else { arguments }))
    }
}

struct PlannedCall<'a> {
    operation: &'a Operation,
    verb: String,
    nouns: Vec<String>,
    /// What it may call its resource.
    names: Vec<String>,
}

impl<'a> PlannedCall<'a> {
    fn of(operation: &'a Operation) -> Self {
        let mut nouns = match operation.protocol.as_str() {
            // As in `ec2:RunInstances`.
            "aws" => words(operation.name.rsplit(':').next().unwrap_or_default()),
            // As in `compute.instances.insert`.
            "google" => operation
                .name
                .rsplit_once('.')
                .map(|(start, verb)| [words(verb), words(start.rsplit('.').next().unwrap_or(start))].concat())
                .unwrap_or_default(),
            // As in `PUT microsoft.web/sites`, or `create roles.rbac.authorization.k8s.io`.
            _ => {
                let (verb, kind) = operation.name.split_once(' ').unwrap_or_default();
                let kind = if operation.protocol == "azure" { kind.rsplit('/').next() } else { kind.split('.').next() };
                [words(verb), words(kind.unwrap_or_default())].concat()
            }
        };
        let verb = if nouns.is_empty() { String::new() } else { nouns.remove(0) };
        nouns.retain(|word| !FILLERS.contains(&word.as_str()));
        let resource = percent_decode_str(&operation.action.resource).decode_utf8_lossy().into_owned();
        let arguments = operation.arguments.as_ref().unwrap_or(&Value::Null);
        // Where a call makes something, its URL is that of a collection.
        let given = ["name", "Name", "FunctionName", "accountId", "family"]
            .into_iter()
            .filter_map(|key| arguments[key].as_str());
        let given = given.filter(|_| CREATING.contains(&verb.as_str()));
        let names = [resource.as_str(), last_part(&resource)].into_iter().chain(given.map(last_part));
        Self { operation, names: names.map(str::to_lowercase).collect(), verb, nouns }
    }

    /// Whether it acts on something of this type. Azure and Kubernetes join the words of theirs.
    fn is_about(&self, planned: &PlannedChange) -> bool {
        let joined = planned.type_words.concat();
        self.nouns.iter().any(|noun| planned.type_words.contains(noun) || (noun.len() > 7 && joined.contains(noun)))
    }

    fn names(&self, planned: &PlannedChange) -> bool {
        self.names.iter().any(|name| planned.names.contains(name))
    }

    fn is_within(&self, PlannedChange { change, type_words, values, .. }: &PlannedChange) -> bool {
        let action = &self.operation.action;
        let removes = action.verb == Verb::Delete || REMOVING.contains(&self.verb.as_str());
        match (action.verb, action.kind) {
            (_, ResourceKind::Secret) => false,
            // What was shown as holding no data must not be the way to delete some.
            (Verb::Delete, ResourceKind::Data) => {
                change.destroys() && (is_stateless(&self.nouns) || change.effect().0 == Verb::Delete)
            }
            _ if removes != change.destroys()
                && matches!(change.action, ChangeAction::Create | ChangeAction::Destroy) =>
            {
                false
            }
            (_, ResourceKind::IamPolicy) => {
                let known = &values[usize::from(removes)];
                let is_its_type = self.nouns.iter().all(|noun| type_words.concat().contains(noun));
                let arguments = self.operation.arguments.as_ref().map(|arguments| leaves(arguments, &PLUMBING));
                is_its_type && arguments.is_some_and(|arguments| arguments.iter().all(|value| known.contains(value)))
            }
            _ => true,
        }
    }
}

/// Of an ARN, a URL or a path.
fn last_part(name: &str) -> &str {
    name.trim_end_matches('/').rsplit(['/', ':']).next().unwrap_or(name)
}

/// Each plain value as a text in small letters. A text that holds a JSON document, as a policy does, is that document.
fn leaves(value: &Value, skipped: &[&str]) -> Vec<Value> {
    let mut found = Vec::new();
    let mut pending = vec![value];
    while let Some(value) = pending.pop() {
        match value {
            Value::Array(items) => pending.extend(items),
            Value::Object(fields) => {
                // The keys of a map of tags are values to AWS.
                found.extend(fields.keys().filter(|_| skipped.is_empty()).map(|key| Value::from(key.to_lowercase())));
                pending.extend(
                    fields
                        .iter()
                        .filter(|(key, _)| !skipped.contains(&key.to_lowercase().as_str()))
                        .map(|(_, inner)| inner),
                );
            }
            Value::String(text) if let Ok(document @ Value::Object(_)) = crate::strict_json::parse(text.as_bytes()) => {
                found.push(document)
            }
            Value::String(text) => found.extend((!text.is_empty()).then(|| text.to_lowercase().into())),
            Value::Null => {}
            other => found.push(other.to_string().into()),
        }
    }
    found
}
