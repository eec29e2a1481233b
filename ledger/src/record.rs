//! The lines of a log. Later versions may add fields and events, so readers skip what they do not know.

use aws_lc_rs::digest::{SHA256, digest as hash};
use std::collections::BTreeMap;

use policy::Decision;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    /// From 0.
    pub seq: u64,
    pub time: String,
    pub session: String,
    #[serde(flatten)]
    pub event: Event,
    /// The digest of the line before, without its line feed. In the first line, of nothing.
    pub prev: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub enum Event {
    Start(Start),
    Decision(Decided),
    Review(Box<Reviewed>),
    Mint(Mint),
    Revoke(Revoke),
    Grant(GrantChange),
    Outcome(Outcome),
    Omitted(Omitted),
    /// The team's rules have changed, and this is the new `rules_digest`.
    Rules {
        digest: String,
    },
    Control(Control),
    End(End),
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Start {
    pub version: u32,
    pub stockade: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub actor: String,
    pub workspace: String,
    pub command: Vec<String>,
    pub profiles: Vec<String>,
    pub profile_digest: String,
    pub rules_digest: String,
    pub layers: Layers,
    /// With no passwords.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parent_proxies: Vec<String>,
    /// The ports of the host that lead into the session.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub published: Vec<u16>,
    /// Each host, its right to write, each route and each credential, as decisions name them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<String>,
    /// The session runs in audit mode.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub audit: bool,
    /// Where each ceiling that binds it came from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ceilings: Vec<String>,
}

impl Start {
    pub const VERSION: u32 = 1;
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Layers {
    /// `full`, `container` or `landlock`. Empty if no command ran.
    #[serde(default)]
    pub isolation: String,
    /// The id of a container's image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// Each default that a weaker mode gave up, with what that meant here.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub given_up: BTreeMap<String, String>,
    pub namespaces: Vec<String>,
    pub landlock_abi: u8,
    pub seccomp: bool,
    pub gate: bool,
    pub watch: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decided {
    #[serde(flatten)]
    pub decision: Decision,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// Of a network call whose resource is something else, such as a ref or a table. It has no query.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// Of its `operation`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub protocol: Option<String>,
    /// The name of the credential that an allowed request gets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credential: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proposal: Option<String>,
    /// Those of the start record that it drew on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<String>,
}

impl Decided {
    /// False for what Stockade itself does on the way: reading a target's state, or spending an approval.
    pub fn is_the_sessions_own(&self) -> bool {
        let Decision { verdict, rule, .. } = &self.decision;
        *verdict != policy::Verdict::Allow || (self.proposal.is_none() && *rule != policy::RuleId::ReadState)
    }
}

/// Refusals that were only counted, since the last such record of this rule.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Omitted {
    pub rule: String,
    pub count: u64,
}

/// A call on the session's control socket.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Control {
    pub call: String,
    pub by: Caller,
    /// Such as the command of an `exec`, with secrets masked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Caller {
    pub uid: u32,
    pub pid: i32,
    /// As the process names itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
}

/// One step of a proposal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reviewed {
    pub proposal: String,
    #[serde(flatten)]
    pub step: crate::Step,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mint {
    pub credential: String,
    pub kind: String,
    pub scope: serde_json::Value,
    /// A stored key has none.
    pub expires: Option<String>,
    /// The token that it was exchanged for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<Claims>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claims {
    pub issuer: String,
    pub subject: String,
    pub audience: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Revoke {
    pub credential: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// A running session is about to be granted more, or less. The lists are spelled as the flags are.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GrantChange {
    pub change: GrantDirection,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub read: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub write: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub publish: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub profiles: Vec<String>,
    /// It goes into `stockade.toml` too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub save: bool,
    /// What it adds to the start record's `grants`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<String>,
    /// With this, the record says that the call failed. It names any part that took effect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GrantDirection {
    Allow,
    Revoke,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    /// The `seq` of the decision that allowed it.
    pub decision: u64,
    /// The server's HTTP status.
    pub status: Option<u16>,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    pub duration_ms: u64,
    /// As a model's reply counts them, in and out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    /// The reply gave no full count, so `tokens` comes from its size.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tokens_estimated: bool,
    /// For a reviewed action, the start of the reply, with secrets masked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub excerpt: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct End {
    /// What `stockade run` exits with.
    pub status: u8,
    /// Unless its command simply exited.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The Ed25519 public key, in hex.
    pub key: String,
    /// In hex, over this line as it reads with an empty signature. Through `prev` it covers the whole log.
    pub signature: String,
}

/// SHA-256, in hex.
pub fn digest(bytes: &[u8]) -> String {
    hex::encode(hash(&SHA256, bytes))
}
