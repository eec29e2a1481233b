//! Which calls an approved plan accounts for.
//!
//! The gate cannot tell which process makes a call, and the plan is the session's own file. So a call is compared with
//! what the reviewer was shown, and with nothing else. Where that leaves a doubt, the call is asked about as usual.

use std::collections::{HashMap, HashSet};

use percent_encoding::percent_decode_str;
use profiles::{ResourceKind, Verb};
use serde_json::Value;

use super::{ChangeAction, MAX_SHOWN_CHANGES, NAMING, PROVIDERS, Plan, ResourceChange, is_stateless, words};
use crate::Operation;

/// Parameters that say nothing of what a call changes.
const PLUMBING: [&str; 8] =
    ["version", "versionid", "setasdefault", "clienttoken", "clientrequesttoken", "apiversion", "kind", "etag"];
/// Words in the name of an attribute that narrows a permission. A call that leaves one out grants more.
const NARROWING: [&str; 9] =
    ["source", "condition", "port", "range", "cidr", "principal", "boundary", "target", "qualifier"];
/// How a parameter of AWS's ends, if it names a resource.
const NAMING_ENDS: [&str; 7] = ["Id", "Ids", "Arn", "Name", "Names", "Identifier", "Url"];
/// They delete data later, and are covered for a resource that the plan makes.
const EXPIRING: [&str; 2] = ["logs:PutRetentionPolicy", "dynamodb:UpdateTimeToLive"];
const CREATING: [&str; 6] = ["create", "run", "allocate", "register", "insert", "request"];
const REMOVING: [&str; 9] =
    ["delete", "deregister", "terminate", "detach", "remove", "revoke", "disable", "release", "disassociate"];
/// They stand in an operation's name, and in no type's.
const FILLERS: [&str; 6] = ["configuration", "attribute", "version", "to", "from", "microsoft"];

/// The kind and the name of each resource that the plan makes, such as `bucket` and `logs`.
type Made = HashSet<(String, String)>;

pub struct Coverage {
    changes: Vec<PlannedChange>,
    made: Made,
    /// For each type, the distinct calls that have made one under no name of the plan's.
    unnamed: HashMap<(String, String), HashSet<String>>,
}

struct PlannedChange {
    change: ResourceChange,
    protocol: &'static str,
    type_words: Vec<String>,
    names: HashSet<String>,
    /// Each value that was shown of it, after the apply and before.
    values: [Vec<Value>; 2],
    narrowing: Vec<Value>,
}

impl Coverage {
    /// A plan too long to be shown whole covers nothing.
    pub fn of(plan: Plan) -> Self {
        let is_shown = plan.changes.len() <= MAX_SHOWN_CHANGES;
        let planned = |change: ResourceChange| {
            let (_, protocol, _) =
                PROVIDERS.iter().find(|(name, ..)| *name == change.provider() && is_shown && !change.is_local())?;
            let [before, after] = &change.as_shown();
            let named = [before, after, &before["metadata"][0], &after["metadata"][0]];
            let named = named.into_iter().flat_map(|values| NAMING.map(|key| values[key].as_str())).flatten();
            let names = named.flat_map(|name| [name, last_part(name)]).map(str::to_lowercase).collect();
            let (values, narrowing) = ([after, before].map(|values| leaves(values, &[])), narrowing(&change.after));
            Some(PlannedChange {
                protocol,
                type_words: words(change.resource_type()),
                names,
                values,
                narrowing,
                change,
            })
        };
        let changes = Vec::from_iter(plan.changes.into_iter().filter_map(planned));
        let made = changes.iter().filter(|planned| planned.change.action == ChangeAction::Create);
        let named = |planned: &PlannedChange| {
            let kind = planned.type_words.last().cloned().unwrap_or_default();
            ["name", "bucket"].map(|key| {
                planned.change.after[key]
                    .as_str()
                    .map(str::to_lowercase)
                    .filter(|name| planned.names.contains(name))
                    .map(|name| (kind.clone(), name))
            })
        };
        Self { made: made.flat_map(named).flatten().collect(), changes, unnamed: HashMap::new() }
    }

    /// `is_denied` says that the rules deny it as a deletion of data, and do not only ask.
    pub fn covers(&mut self, operation: &Operation, is_denied: bool) -> bool {
        let call = PlannedCall::of(operation, &self.made);
        if EXPIRING.contains(&operation.name.as_str()) {
            let is_new = |planned: &&PlannedChange| {
                planned.change.action == ChangeAction::Create && planned.change.sets_expiry()
            };
            return self
                .changes
                .iter()
                .filter(is_new)
                .any(|planned| call.names(planned) && call.sends_what_was_shown(planned, false));
        }
        if (is_denied && !call.is_stateless()) || operation.arguments == Some(Value::Null) {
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
    made: &'a Made,
    verb: String,
    nouns: Vec<String>,
    /// What it may call its resource.
    names: Vec<String>,
}

impl<'a> PlannedCall<'a> {
    fn of(operation: &'a Operation, made: &'a Made) -> Self {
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
        Self { operation, made, names: names.map(str::to_lowercase).collect(), verb, nouns }
    }

    /// Whether it acts on something of this type. Azure and Kubernetes join the words of theirs.
    fn is_about(&self, planned: &PlannedChange) -> bool {
        let joined = planned.type_words.concat();
        self.nouns.iter().any(|noun| planned.type_words.contains(noun) || (noun.len() > 7 && joined.contains(noun)))
    }

    /// One product's service holds data, and another's does not.
    fn is_stateless(&self) -> bool {
        let product = self.operation.name.split([':', '.']).next().unwrap_or_default();
        is_stateless(&[&[product.to_owned()], &self.nouns[..]].concat())
    }

    /// Whether it names a resource that the plan makes, where this change awaits one of that kind.
    fn is_awaited(&self, name: &str, PlannedChange { change, .. }: &PlannedChange) -> bool {
        let awaited = change.unknown.iter().filter(|attribute| change.awaits(attribute));
        let mut kinds = awaited.filter_map(|attribute| attribute.split('_').next());
        // AWS's own policies are none of the plan's, whatever their names.
        !name.contains("::aws:") && kinds.any(|kind| self.made.contains(&(kind.into(), last_part(name).into())))
    }

    fn is_shown(&self, value: &Value, known: &[Value], planned: &PlannedChange) -> bool {
        known.contains(value) || value.as_str().is_some_and(|name| self.is_awaited(name, planned))
    }

    /// AWS ignores a parameter that it does not know, so one that names the planned resource may be a decoy.
    fn names(&self, planned: &PlannedChange) -> bool {
        let is_naming = |key: &str| {
            let key = key.split('.').next().unwrap_or(key);
            NAMING_ENDS.iter().any(|end| key.ends_with(end)) && !PLUMBING.contains(&key.to_lowercase().as_str())
        };
        let arguments = self.operation.arguments.iter().filter_map(Value::as_object).flatten();
        let mut given = arguments.filter(|(key, _)| is_naming(key)).flat_map(|(_, value)| leaves(value, &PLUMBING));
        let is_planned = |value: Value| planned.values.iter().any(|known| self.is_shown(&value, known, planned));
        let is_sure =
            self.operation.protocol != "aws" || CREATING.contains(&self.verb.as_str()) || given.all(is_planned);
        is_sure && self.names.iter().any(|name| planned.names.contains(name) || self.is_awaited(name, planned))
    }

    fn is_within(&self, planned @ PlannedChange { change, type_words, .. }: &PlannedChange) -> bool {
        let action = &self.operation.action;
        let removes = action.verb == Verb::Delete || REMOVING.contains(&self.verb.as_str());
        let is_whole = matches!(change.action, ChangeAction::Create | ChangeAction::Destroy);
        match (action.verb, action.kind) {
            (_, ResourceKind::Secret) => false,
            // What was shown as holding no data must not be the way to delete some.
            (Verb::Delete, ResourceKind::Data) => {
                change.destroys() && (self.is_stateless() || change.effect().0 == Verb::Delete)
            }
            _ if is_whole && removes != change.destroys() => false,
            (_, ResourceKind::IamPolicy) => {
                self.nouns.iter().all(|noun| type_words.concat().contains(noun))
                    && self.sends_what_was_shown(planned, removes)
            }
            _ => true,
        }
    }

    fn sends_what_was_shown(&self, planned: &PlannedChange, removes: bool) -> bool {
        let Some(arguments) = self.operation.arguments.as_ref().filter(|arguments| !arguments.is_null()) else {
            return false;
        };
        let (sent, known) = (leaves(arguments, &PLUMBING), &planned.values[usize::from(removes)]);
        // The query protocol gives the operation's own name among its parameters.
        let own_name = self.operation.name.rsplit(':').next().unwrap_or_default().to_lowercase();
        sent.iter().all(|value| *value == own_name || self.is_shown(value, known, planned))
            && (removes || planned.narrowing.iter().all(|value| sent.contains(value)))
    }
}

fn narrowing(values: &Value) -> Vec<Value> {
    let of_field =
        |(name, value): (&String, &Value)| match words(name).iter().any(|word| NARROWING.contains(&word.as_str())) {
            true => leaves(value, &PLUMBING),
            false => narrowing(value),
        };
    let in_items = values.as_array().into_iter().flatten().flat_map(narrowing);
    values.as_object().into_iter().flatten().flat_map(of_field).chain(in_items).collect()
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
