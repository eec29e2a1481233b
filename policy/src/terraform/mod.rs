//! Terraform and OpenTofu: what a saved plan would do, in the terms of the default policy.
//!
//! A plan is judged before its apply starts, so that what the gate would deny does not stop that halfway. Once it is
//! approved, `coverage` says which of the apply's calls need no second approval.

mod coverage;
mod plan;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;

use profiles::{Access, Environment, Host, HostPattern, Hosts, Protocol, ResourceKind, Verb};
use serde_json::Value;

pub use self::coverage::Coverage;
pub use self::plan::{ChangeAction, Plan, PlanError, ResourceChange};
use crate::Command;

/// Their resources live in the state or in local files.
const LOCAL_PROVIDERS: [&str; 8] = ["terraform", "null", "random", "time", "tls", "local", "archive", "cloudinit"];
/// Each provider with the protocol of its calls, and a part of its hosts' names.
const PROVIDERS: [(&str, &str, &str); 5] = [
    ("aws", "aws", "aws"),
    ("google", "google", "googleapis"),
    ("azurerm", "azure", "azure"),
    ("kubernetes", "kubernetes", ""),
    ("helm", "kubernetes", ""),
];
/// Words in a type's name.
const CONTROLS: &[&str] = &["iam", "policy", "permission", "acl", "role", "firewall", "security", "grant", "access"];
/// How the types and the operations end whose objects hold no stored data. Any other is taken to hold some.
#[rustfmt::skip]
const STATELESS: &[&str] = &[
    "address", "alarm", "alias", "association", "attachment", "dashboard", "eip", "endpoint", "event source mapping",
    "function", "gateway", "integration", "launch template", "lb", "listener", "load balancer", "method", "metric filter",
    "network", "parameter group", "route", "route table", "router", "rule", "schedule", "stage", "subnet",
    "subnet group", "subnetwork", "target", "target group", "task definition", "vpc",
    "apigateway deployment", "gateway deployment", "kubernetes deployment",
    "apprunner service", "backend service", "ecs service", "kubernetes service", "run service", "run v2 service",
];
/// Likewise, of types whose removal the gate takes for no deletion.
const UNSTORED: &[&str] = &["config map", "configuration", "ingress", "record", "release", "versioning"];
/// Ends of the names of types whose value is a secret.
const SECRETS: &[&str] = &[
    // The gate takes any parameter for a secret, and the provider reads each back.
    "_ssm_parameter",
    "_secret",
    "_secret_v1",
    "_secret_version",
    "_access_key",
    "_account_key",
    "_login_profile",
    "_api_key",
    "_hmac_key",
];
/// The attributes that name a resource.
#[rustfmt::skip]
const NAMING: [&str; 12] = [
    "id", "arn", "name", "bucket", "function_name", "identifier", "cluster_identifier", "url", "self_link", "account_id", "role", "family",
];
/// Words in the name of an attribute whose value is not shown.
const HIDDEN: &[&str] = &["password", "secret", "token", "private", "credential", "passphrase"];

const MAX_SHOWN_CHANGES: usize = 2000;
/// In characters.
const MAX_SHOWN_VALUE: usize = 20_000;

/// A command that applies a configuration.
pub struct Apply {
    /// From where it starts.
    pub folder: PathBuf,
    pub plan: Option<PathBuf>,
}

impl Apply {
    pub fn of(command: &Command) -> Option<Self> {
        let (program, task) = command.summary.split_once(' ')?;
        (["terraform", "tofu"].contains(&program) && ["apply", "destroy"].contains(&task)).then_some(())?;
        let texts = || command.arguments.iter().map(|word| word.to_string_lossy());
        let folder =
            PathBuf::from(texts().find_map(|word| word.strip_prefix("-chdir=").map(str::to_owned)).unwrap_or_default());
        let takes_value = |flag: &OsString| {
            let flags = [
                "var",
                "var-file",
                "target",
                "exclude",
                "replace",
                "state",
                "state-out",
                "backup",
                "parallelism",
                "lock-timeout",
            ];
            flag.to_str().is_some_and(|flag| flag.starts_with('-') && flags.contains(&flag.trim_start_matches('-')))
        };
        let plan = match &command.arguments[texts().position(|word| word == task)?..] {
            [.., before, last] if !takes_value(before) && !last.as_encoded_bytes().starts_with(b"-") => {
                Some(folder.join(last))
            }
            _ => None,
        };
        Some(Self { folder, plan })
    }
}

/// The words of a name in snake case or camel case, in small letters and the singular.
fn words(name: &str) -> Vec<String> {
    let mut words = vec![String::new()];
    let letters = Vec::from_iter(name.chars());
    for (at, letter) in letters.iter().enumerate() {
        let is_small =
            |at: Option<usize>| at.and_then(|at| letters.get(at)).is_some_and(|letter| letter.is_lowercase());
        if !letter.is_alphanumeric()
            || (letter.is_uppercase() && (is_small(at.checked_sub(1)) || is_small(Some(at + 1))))
        {
            words.push(String::new());
        }
        words
            .last_mut()
            .into_iter()
            .for_each(|word| word.extend(letter.to_lowercase().filter(|letter| letter.is_alphanumeric())));
    }
    let singular = |word: String| match (word.strip_suffix("ies"), word.strip_suffix("sses"), word.strip_suffix('s')) {
        (Some(stem), ..) => format!("{stem}y"),
        (_, Some(stem), _) => format!("{stem}ss"),
        (.., Some(stem)) if !stem.ends_with(['s', 'a']) && stem.len() > 2 => stem.into(),
        _ => word,
    };
    words.into_iter().filter(|word| !word.is_empty()).map(singular).collect()
}

fn ends_with_any(words: &[String], ends: &[&str]) -> bool {
    let phrase = format!(" {}", words.join(" "));
    ends.iter().any(|end| phrase.trim_end_matches(" v1").ends_with(&format!(" {end}")))
}

fn is_stateless(words: &[String]) -> bool {
    ends_with_any(words, STATELESS)
}

impl ResourceChange {
    fn provider(&self) -> &str {
        self.resource_type().split('_').next().unwrap_or_default()
    }

    fn destroys(&self) -> bool {
        matches!(self.action, ChangeAction::Destroy | ChangeAction::Replace)
    }

    fn is_local(&self) -> bool {
        LOCAL_PROVIDERS.contains(&self.provider()) || self.action == ChangeAction::Forget
    }

    /// As a log group's retention does, or a table's time to live.
    fn sets_expiry(&self) -> bool {
        let is_set = |name, is_on: bool| is_on && self.before[name] != self.after[name];
        is_set("retention_in_days", self.after["retention_in_days"].as_u64().is_some_and(|days| days > 0))
            || is_set("ttl", self.after["ttl"][0]["enabled"] == true)
    }

    /// Whether this attribute names another resource, which does not exist yet.
    fn awaits(&self, name: &str) -> bool {
        self.unknown.contains(name) && (["bucket", "role", "queue_url"].contains(&name) || name.ends_with("policy_arn"))
    }

    /// As the gate would class its gravest call.
    pub fn effect(&self) -> (Verb, ResourceKind) {
        let (name, words) = (self.resource_type(), words(self.resource_type()));
        // They delete data later.
        let expires = (name.contains("_lifecycle_") && !self.after.is_null())
            || (self.action == ChangeAction::Update && self.sets_expiry());
        match () {
            () if self.is_local() => (Verb::Deploy, ResourceKind::Command),
            () if SECRETS.iter().any(|end| name.ends_with(end)) => (Verb::Write, ResourceKind::Secret),
            () if expires => (Verb::Delete, ResourceKind::Data),
            () if words.iter().any(|word| CONTROLS.contains(&word.as_str())) => (Verb::Write, ResourceKind::IamPolicy),
            () if self.destroys() && !is_stateless(&words) && !ends_with_any(&words, UNSTORED) => {
                (Verb::Delete, ResourceKind::Data)
            }
            () => (Verb::Deploy, ResourceKind::Command),
        }
    }

    /// The strictest of the hosts that its calls could change.
    pub fn environment(&self, hosts: &Hosts) -> Environment {
        let provider = PROVIDERS.iter().find(|(name, ..)| *name == self.provider());
        let service = words(self.resource_type()).into_iter().nth(1).unwrap_or_default();
        let is_of_provider = |(pattern, host): &(&HostPattern, &Host)| match provider {
            Some((_, "kubernetes", _)) => host.protocol == Some(Protocol::Kubernetes),
            Some((.., label)) => pattern.name.as_str().contains(label),
            None => false,
        };
        let is_of_service = |entry: &(&HostPattern, &Host)| {
            is_of_provider(entry) && entry.0.name.as_str().split('.').any(|label| label == service)
        };
        let writable = || hosts.iter().filter(|(_, host)| host.access == Access::Write && !host.is_database());
        let strictest = |hosts: &mut dyn Iterator<Item = (&HostPattern, &Host)>| {
            hosts.map(|(_, host)| host.environment).reduce(Environment::stricter)
        };
        // A model's API or a forge has no environment, and is no target of a plan.
        let placed = || strictest(&mut writable().filter(|(_, host)| host.environment != Environment::Unspecified));
        let found = strictest(&mut writable().filter(is_of_service))
            .or_else(|| strictest(&mut writable().filter(is_of_provider)))
            .or_else(placed);
        if self.is_local() { Environment::Local } else { found.unwrap_or(Environment::Unspecified) }
    }

    /// One line, such as `destroy aws_s3_bucket.logs (deletes stored data)`.
    pub fn summary(&self) -> String {
        let sign = match self.action {
            ChangeAction::Create => "create",
            ChangeAction::Update => "change",
            ChangeAction::Replace => "replace",
            ChangeAction::Destroy => "destroy",
            ChangeAction::Forget => "forget",
        };
        let stakes = match self.effect() {
            (Verb::Delete, _) => " (deletes stored data)",
            (_, ResourceKind::IamPolicy) => " (permissions)",
            (_, ResourceKind::Secret) => " (a secret)",
            _ if self.sets_expiry() => " (its data will expire)",
            _ => "",
        };
        format!("{sign} {:.300}{stakes}", self.address.escape_debug().to_string().replace("\\\"", "\""))
    }

    /// The attributes that a reviewer sees: those that name it, those that it sets or changes, and all of a permission's.
    fn listed(&self) -> impl Iterator<Item = &String> {
        let all = [&self.before, &self.after].into_iter().filter_map(Value::as_object).flat_map(|values| values.keys());
        let is_permission = self.effect().1 == ResourceKind::IamPolicy;
        BTreeSet::from_iter(all).into_iter().filter(move |name| {
            let (before, after) = (&self.before[*name], &self.after[*name]);
            let is_naming =
                NAMING.contains(&name.as_str()) || ["_id", "_arn", "_name"].iter().any(|end| name.ends_with(end));
            let is_changed = !self.after.is_null() && before != after;
            self.awaits(name)
                || !(is_empty(before) && is_empty(after))
                    && (is_permission || is_naming || is_changed || *name == "metadata")
        })
    }

    fn is_hidden(&self, name: &str) -> bool {
        self.sensitive.contains(name) || words(name).iter().any(|word| HIDDEN.contains(&word.as_str()))
    }

    /// Its values before and after, less all that a reviewer does not see whole.
    fn as_shown(&self) -> [Value; 2] {
        [&self.before, &self.after].map(|values| {
            let is_whole = |name: &&String| !self.is_hidden(name) && values[*name].to_string().len() <= MAX_SHOWN_VALUE;
            self.listed().filter(is_whole).map(|name| (name.clone(), values[name].clone())).collect()
        })
    }

    fn details(&self) -> impl Iterator<Item = String> {
        self.listed().map(|name| {
            let shown = |value: &Value| match value.to_string() {
                _ if self.is_hidden(name) => "(sensitive)".into(),
                text if text.len() > MAX_SHOWN_VALUE => format!("{text:.MAX_SHOWN_VALUE$} (cut short)"),
                text => text,
            };
            let values = match (&self.before[name], &self.after[name]) {
                (Value::Null, _) if self.awaits(name) => {
                    "(known after the apply: any that this plan makes is covered)".into()
                }
                (before, after) if self.after.is_null() || before == after => shown(before),
                (before, after) if is_empty(before) => shown(after),
                (before, Value::Null) => format!("{} -> (unset, or known after the apply)", shown(before)),
                (before, after) => format!("{} -> {}", shown(before), shown(after)),
            };
            format!("    {} = {values}", name.escape_debug())
        })
    }
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || *value == "" || *value == serde_json::json!([]) || *value == serde_json::json!({})
}

impl Plan {
    /// Such as `2 to create, 0 to change, 1 to destroy`.
    pub fn totals(&self) -> String {
        let count =
            |actions: &[ChangeAction]| self.changes.iter().filter(|change| actions.contains(&change.action)).count();
        use ChangeAction::{Create, Destroy, Replace, Update};
        format!(
            "{} to create, {} to change, {} to destroy",
            count(&[Create, Replace]),
            count(&[Update]),
            count(&[Destroy, Replace])
        )
    }

    /// For a reviewer. What goes comes first.
    pub fn describe(&self) -> String {
        let mut changes = Vec::from_iter(&self.changes);
        changes.sort_by_key(|change| (!change.destroys(), &change.address));
        let lines = changes.iter().enumerate().flat_map(|(at, change)| {
            [change.summary()].into_iter().chain(change.details().take_while(move |_| at < MAX_SHOWN_CHANGES))
        });
        lines.map(|line| line + "\n").collect()
    }
}
