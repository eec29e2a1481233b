//! What a call would do, in the terms that rules and the log share.

use profiles::{Environment, ResourceKind, Verb};
use serde::{Deserialize, Serialize};

/// Whose session this is.
#[derive(Clone, Default)]
pub struct Actor {
    pub session: String,
    pub user: String,
    pub workspace: String,
    pub profiles: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Action {
    pub verb: Verb,
    pub kind: ResourceKind,
    pub resource: String,
    pub environment: Environment,
    pub branch: Option<String>,
    pub reversible: bool,
    /// This session created the resource.
    pub own: bool,
    /// 0 free, 1 reversible, 2 hard to reverse, 3 destructive.
    pub tier: u8,
}

impl Action {
    /// A list that is left out matches anything.
    pub fn is_among(
        &self,
        verbs: Option<&[Verb]>,
        kinds: Option<&[ResourceKind]>,
        environments: Option<&[Environment]>,
    ) -> bool {
        verbs.is_none_or(|verbs| verbs.contains(&self.verb))
            && kinds.is_none_or(|kinds| kinds.contains(&self.kind))
            && environments.is_none_or(|environments| environments.contains(&self.environment))
    }

    /// All that says who may approve it.
    pub fn class(&self) -> (Verb, ResourceKind, Environment) {
        (self.verb, self.kind, self.environment)
    }

    pub fn usual_tier(verb: Verb, kind: ResourceKind) -> u8 {
        match (verb, kind) {
            (_, ResourceKind::Secret) | (Verb::Deploy, _) => 2,
            (Verb::Read, _) => 0,
            (_, ResourceKind::CiConfig | ResourceKind::IamPolicy) => 2,
            (Verb::Write | Verb::Execute | Verb::Delete, _) => 1,
        }
    }
}

/// The word for a verb, kind, environment or verdict: the same in a profile, a rule and the log.
pub fn word(value: impl Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|word| word.as_str().map(str::to_owned)).unwrap_or_default()
}
