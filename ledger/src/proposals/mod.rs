//! Proposals: calls that wait for a reviewer's decision, and all that then happens to them.
//!
//! This file has the types. `machine` has the rules by which a proposal changes, and `store` the interface of a place
//! that keeps proposals. `local` is the store of this machine. A team's server has another, behind the same `machine`.

mod local;
pub mod machine;
mod rows;
mod store;
mod stored_payload;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use policy::{Action, Authority, LocalCall, Operation};
use serde::{Deserialize, Serialize};

pub use self::local::LocalStore;
pub use self::machine::TransitionError;
pub use self::store::{Filter, ProposalReader, ProposalWatch, Proposals, Proposed, Store, StoreError};
pub use self::stored_payload::{Altered, PayloadError, StoredPayload};
pub use crate::step::{ProposalState, Ruling, Statement, Step};

#[derive(Clone, Serialize, Deserialize)]
pub struct Proposal {
    pub id: String,
    pub state: ProposalState,
    /// Over `metadata` and `payload`. An approval is of this.
    pub digest: String,
    #[serde(rename = "facts")]
    pub metadata: ProposalMetadata,
    /// The latest proposal before it for the same target.
    pub earlier: Option<String>,
    /// How often the call was made.
    pub attempts: u64,
    /// When it expires, or when its payload is deleted.
    #[serde(with = "crate::time::optional")]
    pub deadline: Option<SystemTime>,
    /// Oldest first.
    pub steps: Vec<Step>,
    /// With none, it is this machine's own.
    pub team: Option<Placement>,
}

/// What a team's server knows of a proposal beside its metadata.
#[derive(Clone, Serialize, Deserialize)]
pub struct Placement {
    pub project: String,
    /// Who sent it, as the server has verified.
    pub sender: String,
    /// Its page.
    pub link: String,
    /// Whether whoever asked for it has authority over it.
    pub may_decide: bool,
    /// Who must approve it by the server's configuration as it is now, while it is open.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub needs: Option<policy::Authority>,
}

/// What Stockade itself knows of a call. It never changes, and holds none of the call's content.
#[derive(Clone, Serialize, Deserialize)]
pub struct ProposalMetadata {
    pub session: String,
    pub requester: String,
    pub workspace: String,
    pub origin: Origin,
    #[serde(default)]
    pub form: Form,
    /// A network call with none is a connection that the gate does not read.
    pub method: Option<String>,
    pub action: Action,
    /// One more of each further class of action that a rule asks about in the same call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<Action>,
    /// Each rule that asked.
    pub rules: Vec<String>,
    pub why: String,
    pub effect: String,
    pub delivery: Delivery,
    pub authority: Authority,
    /// Equal for identical retries. Its first 64 characters leave the headers out.
    pub call: String,
    pub observed: Option<Observed>,
    /// The digest of what a command would destroy, or of what a call's operations rest on.
    #[serde(rename = "at_stake")]
    pub state_digest: Option<String>,
    /// The header, and its value.
    pub idempotency: Option<(String, String)>,
    pub approved_for: Duration,
    pub keep_for: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Form {
    #[default]
    Network,
    Command,
    /// One read of a masked file.
    Secret,
    /// A change to guarded files, which is its payload's body.
    Edit,
    Push,
    /// In SQL.
    Statement,
    /// A call to a tool of an MCP server.
    Tool,
}

/// How to load the session's profile again.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Origin {
    pub directory: PathBuf,
    pub profiles: Vec<String>,
    pub hosts: Vec<String>,
    /// Those that the session had given up by then.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub revoked_hosts: Vec<String>,
    pub write: Vec<String>,
    /// The digest of each of its files that a session could write.
    pub exposed: BTreeMap<PathBuf, String>,
}

/// Where the profile sends the call, and as whom.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub address: Option<String>,
    pub credential: Option<String>,
    /// What that credential is narrowed to.
    pub scope: Option<serde_json::Value>,
    /// The digest of the settings that its operations were derived under.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bounds: Option<String>,
}

/// The target's state, as the route's `state` URL gave it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Observed {
    pub url: String,
    pub status: u16,
    pub etag: Option<String>,
    pub digest: String,
}

impl ProposalMetadata {
    /// Whether it can be carried out from its payload alone, and so on another machine.
    pub fn can_be_replayed(&self, payload: &Payload) -> bool {
        let upgrades = payload.headers.iter().any(|(name, _)| name == "upgrade");
        [Form::Network, Form::Push].contains(&self.form) && !payload.needs_client && !upgrades
    }

    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        [&self.action].into_iter().chain(&self.others)
    }

    /// The same for two calls that differ only in their headers.
    pub fn bare_call(&self) -> &str {
        self.call.get(..64).unwrap_or(&self.call)
    }

    /// The header, and its value, with which the server refuses the call if its target has changed since it was read.
    pub fn precondition(&self, payload: &Payload) -> Option<(&'static str, &str)> {
        let target = payload.url.split('?').next();
        let seen = self.observed.as_ref().filter(|seen| seen.url.split('?').next() == target)?;
        if seen.is_absent() {
            return (self.method.as_deref() == Some("PUT")).then_some(("if-none-match", "*"));
        }
        // A weak tag never matches.
        seen.etag.as_deref().filter(|tag| !tag.starts_with("W/")).map(|tag| ("if-match", tag))
    }
}

/// The call's content. It may be private, and is deleted some time after the proposal ends.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Payload {
    /// With its query.
    pub url: String,
    pub headers: Vec<(String, String)>,
    #[serde(skip)]
    pub body: Vec<u8>,
    /// The text of the target's state, or of what the watch found.
    pub observed: Option<String>,
    /// Unless it is a network call.
    pub local: Option<LocalCall>,
    /// What its protocol says that it does.
    #[serde(default, skip_serializing_if = "Vec::is_empty", rename = "deeds")]
    pub operations: Vec<Operation>,
    /// This is not the whole call, so only its client can make it.
    #[serde(default)]
    pub needs_client: bool,
}

impl Observed {
    pub fn is_absent(&self) -> bool {
        [404, 410].contains(&self.status)
    }
}

impl AsRef<Self> for Proposal {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl Proposal {
    pub fn needs(&self) -> &policy::Authority {
        self.team.as_ref().and_then(|team| team.needs.as_ref()).unwrap_or(&self.metadata.authority)
    }

    /// Whether a reviewer who names this digest has read this proposal.
    pub fn check_digest(&self, digest: &str) -> Result<(), TransitionError> {
        machine::check_digest(self, digest)
    }

    pub fn rulings(&self) -> impl Iterator<Item = &Ruling> {
        self.steps.iter().filter_map(|step| step.ruling.as_ref())
    }

    /// The one that made it, and the one that carried it out.
    pub fn sessions(&self) -> BTreeSet<&String> {
        self.steps.iter().filter_map(|step| step.executor.as_ref()).chain([&self.metadata.session]).collect()
    }

    /// What was said with its last step.
    pub fn remark(&self) -> Option<&String> {
        let last = self.steps.last()?;
        last.note.as_ref().or_else(|| last.ruling.as_ref()?.comment.as_ref())
    }

    /// What a reviewer's key signs.
    pub fn signed_text(&self, approves: bool) -> String {
        format!("{} {} {}\n", if approves { "approve" } else { "reject" }, self.id, self.digest)
    }

    /// What a team's server signs for a step that has a ruling.
    pub fn decided_text(&self, project: &str, step: &Step) -> String {
        let reviewer = step.ruling.as_ref().map(|ruling| (&ruling.reviewer, ruling.approves));
        serde_json::json!(["stockade decision", 1, project, self.id, self.digest, step.state, step.at, reviewer])
            .to_string()
    }

    /// Such as `POST https://api.example.com/releases`.
    pub fn title(&self) -> String {
        let verb = match self.metadata.form {
            Form::Network => self.metadata.method.as_deref().unwrap_or("connect to"),
            Form::Command => "run",
            Form::Secret => "read",
            Form::Edit => "change",
            Form::Push => "push",
            Form::Statement if self.metadata.action.resource.starts_with("redis:") => "run a command on",
            Form::Statement => "run SQL on",
            Form::Tool => "call",
        };
        format!("{verb} {}", self.metadata.action.resource)
    }
}
