//! One thing that a call does, as its protocol tells. A push does one for each ref, and a query one for each statement.

use profiles::{Environment, ResourceKind, Verb};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Action, OperationFinding};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    pub protocol: String,
    /// In the protocol's own words, such as `DeleteObject` or `DROP TABLE`.
    #[serde(rename = "operation")]
    pub name: String,
    pub action: Action,
    #[serde(with = "crate::finding::id_or_empty")]
    pub finding: Option<OperationFinding>,
    /// What to do instead, if it is refused.
    pub remedy: String,
    /// For the reviewer, and never for the log.
    pub evidence: String,
    /// What it rests on at the destination, such as a commit. If that changes, an approval no longer counts.
    pub state: String,
    /// A tool's, or the parameters of a cloud's call that is no ordinary one.
    pub arguments: Option<Value>,
    /// On a database host, the one that it acts on. That may have an environment of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub database: Option<String>,
    /// No part of a stored payload. Between processes it must travel beside the operation.
    #[serde(skip)]
    pub post_action: Option<PostAction>,
}

/// What the gate should remember once the operation is permitted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PostAction {
    /// The resource is absent, so it is the session's own if this succeeds on that condition.
    Makes,
    /// It is the session's own at this version, and stays so if this succeeds on that condition.
    Remakes(String),
    /// If this succeeds, the session holds the lock of this name.
    Locks(String),
    Unlocks(String),
    /// This definition of a tool is now the approved one.
    Defines {
        server: String,
        definition: Value,
    },
}

impl Operation {
    pub(crate) fn new(protocol: &str, name: &str, verb: Verb, kind: ResourceKind, resource: String) -> Self {
        let action = Action {
            verb,
            kind,
            resource,
            environment: Environment::Unspecified,
            branch: None,
            reversible: verb == Verb::Read,
            own: false,
            tier: match (verb, kind) {
                (Verb::Delete, ResourceKind::Data | ResourceKind::Database | ResourceKind::Ref) => 3,
                _ => Action::usual_tier(verb, kind),
            },
        };
        Self {
            protocol: protocol.into(),
            name: format!("{name:.200}"),
            action,
            finding: None,
            remedy: String::new(),
            evidence: String::new(),
            state: String::new(),
            arguments: None,
            database: None,
            post_action: None,
        }
    }

    pub(crate) fn found(self, finding: OperationFinding, remedy: impl Into<String>) -> Self {
        Self { finding: Some(finding), remedy: remedy.into(), ..self }
    }

    /// Its finding as rules see it and as digests cover it: "" for none.
    pub fn finding_id(&self) -> &str {
        self.finding.as_ref().map_or("", OperationFinding::as_str)
    }

    pub(crate) fn reversible(mut self) -> Self {
        self.action.reversible = true;
        self
    }

    pub(crate) fn in_database(self, name: &str) -> Self {
        Self { database: Some(name.into()), ..self }
    }

    pub(crate) fn at_tier(mut self, tier: u8) -> Self {
        self.action.tier = tier;
        self
    }

    pub(crate) fn unknown(self) -> Self {
        self.at_tier(2).found(OperationFinding::UnknownWrite, "")
    }

    pub(crate) fn owned(mut self, is_own: bool) -> Self {
        (self.action.own, self.action.tier) = (is_own, self.action.tier.saturating_sub(is_own.into()));
        self
    }

    /// One line for a person.
    pub fn summary(&self) -> String {
        format!("{} {}", self.name, self.action.resource)
    }
}
