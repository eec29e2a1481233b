//! One project: who belongs to it, who decides, and what its sessions get.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use jsonwebtoken::jwk::Jwk;
use policy::{Action, RuleFile, Rules};
use profiles::{Environment, ResourceKind, ServerProfiles, ServiceUrl, Span, Verb};
use serde::Deserialize;
use serde_json::Value;

use super::{ConfigSecret, or_hours};
use crate::person::Person;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct ProjectConfig {
    /// Groups or addresses. Operators, and those with any authority here, are members too.
    members: Vec<String>,
    /// They may pause and stop anyone's session. By default, those with any authority.
    operators: Option<Vec<String>>,
    /// A profile that binds every session of the project.
    pub(super) managed: Option<PathBuf>,
    /// Those that a session can name as `team:NAME`.
    pub(super) profiles: BTreeMap<String, PathBuf>,
    #[serde(skip)]
    pub loaded_profiles: ServerProfiles,
    pub workloads: BTreeMap<String, Workload>,
    /// The first entry that matches counts. With none at all, administrators decide.
    pub authority: Vec<TeamAuthorityRule>,
    pub(super) rules: Vec<PathBuf>,
    pub(super) offline_for: Option<Span>,
    pub tokens: Vec<TokenRule>,
    pub webhook: Option<Webhook>,
    #[serde(skip)]
    pub rule_files: Vec<RuleFile>,
    #[serde(skip)]
    pub loaded_rules: Option<Rules>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Workload {
    pub issuer: ServiceUrl,
    /// All must match. A final `*` matches any ending.
    pub(super) claims: BTreeMap<String, String>,
    /// A file with the issuer's key set, where the server cannot fetch that.
    pub(super) keys: Option<PathBuf>,
    /// It may read every record of the project.
    #[serde(default)]
    pub export: bool,
    /// It may pause and stop any session of the project.
    #[serde(default)]
    pub stop: bool,
    #[serde(skip)]
    pub given_keys: Option<Vec<Jwk>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TeamAuthorityRule {
    pub groups: Vec<String>,
    pub(super) verbs: Option<Vec<Verb>>,
    pub(super) kinds: Option<Vec<ResourceKind>>,
    pub(super) environments: Option<Vec<Environment>>,
    pub approvals: Option<usize>,
    /// Whoever sent it may not.
    #[serde(default)]
    pub independent: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TokenRule {
    pub audience: String,
    #[serde(default)]
    pub workloads: Vec<String>,
    #[serde(default)]
    pub groups: Vec<String>,
    subject: Option<String>,
    ttl: Option<Span>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    /// Slack's is a secret too.
    pub url: ConfigSecret,
    pub secret: ConfigSecret,
}

impl ProjectConfig {
    pub fn has_member(&self, person: &Person) -> bool {
        person.is_in_any(self.members.iter().chain(self.reviewers()).chain(self.operators.iter().flatten()))
    }

    pub fn has_operator(&self, person: &Person) -> bool {
        self.operators
            .as_ref()
            .map_or_else(|| person.is_in_any(self.reviewers()), |operators| person.is_in_any(operators))
    }

    fn reviewers(&self) -> impl Iterator<Item = &String> {
        self.authority.iter().flat_map(|entry| &entry.groups)
    }

    pub fn offline_for(&self) -> Duration {
        or_hours(self.offline_for, 24)
    }
}

impl Workload {
    pub fn matches(&self, claims: &Value) -> bool {
        self.claims.iter().all(|(name, wanted)| {
            let fits = |found: &str| wanted.strip_suffix('*').map_or(found == wanted, |start| found.starts_with(start));
            claims[name].as_str().is_some_and(|found| {
                fits(found) || (name == "sub" && without_ids(found).is_some_and(|bare| fits(&bare)))
            })
        })
    }
}

/// `repo:acme/shop:REST` for GitHub's `repo:acme@1/shop@2:REST`.
fn without_ids(subject: &str) -> Option<String> {
    let (repository, rest) = subject.strip_prefix("repo:")?.split_once(':')?;
    let bare = |part| Some(str::rsplit_once(part, '@').filter(|(_, id)| id.parse::<u64>().is_ok())?.0);
    let (owner, name) = repository.split_once('/')?;
    Some(format!("repo:{}/{}:{rest}", bare(owner)?, bare(name)?))
}

impl TeamAuthorityRule {
    pub fn covers(&self, action: &Action) -> bool {
        action.is_among(self.verbs.as_deref(), self.kinds.as_deref(), self.environments.as_deref())
    }

    pub(super) fn shadows(&self, later: &Self) -> bool {
        fn spans<T: PartialEq>(own: &Option<Vec<T>>, later: &Option<Vec<T>>) -> bool {
            own.as_ref().is_none_or(|own| later.as_ref().is_some_and(|later| later.iter().all(|one| own.contains(one))))
        }
        spans(&self.verbs, &later.verbs)
            && spans(&self.kinds, &later.kinds)
            && spans(&self.environments, &later.environments)
    }
}

impl TokenRule {
    pub fn subject(&self, project: &str, caller: &str) -> String {
        self.subject
            .as_deref()
            .unwrap_or("project:{project}:{caller}")
            .replace("{project}", project)
            .replace("{caller}", caller)
    }

    pub fn ttl(&self) -> Duration {
        self.ttl.map_or(Duration::from_mins(5), |span| span.0)
    }
}

/// A shared secret in a published set would let anyone sign.
pub fn usable_keys(set: &serde_json::Value) -> Vec<Jwk> {
    let keys = set["keys"].as_array().into_iter().flatten().filter_map(|key| serde_json::from_value(key.clone()).ok());
    keys.filter(|key: &Jwk| !matches!(key.algorithm, jsonwebtoken::jwk::AlgorithmParameters::OctetKey(_))).collect()
}
