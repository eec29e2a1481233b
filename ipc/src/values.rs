//! The values that messages in both directions carry.

use std::fmt::{self, Display};

use base64::prelude::{BASE64_STANDARD, Engine};
use ledger::Payload;
use net::DialError;
use policy::{Call, Decision, Finding, Http, Operation, word};
use profiles::{HostName, Hosts};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A [`Call`] without the profile's entry for its host. The supervisor looks that up itself.
#[derive(Clone, Serialize, Deserialize)]
pub struct NetworkCall {
    pub host: HostName,
    pub port: u16,
    pub tls: bool,
    pub http: Option<Http>,
    pub finding: Option<Finding>,
    pub operations: Vec<Operation>,
}

impl From<&Call<'_>> for NetworkCall {
    fn from(call: &Call<'_>) -> Self {
        let Call { host, port, tls, http, finding, operations, .. } = call.clone();
        Self { host: host.clone(), port, tls, http, finding, operations }
    }
}

impl NetworkCall {
    pub fn under<'a>(&'a self, hosts: &'a Hosts) -> Call<'a> {
        Call {
            http: self.http.clone(),
            finding: self.finding.clone(),
            operations: self.operations.clone(),
            ..Call::new(&self.host, self.port, hosts, self.tls)
        }
    }
}

/// Why there is no permit. It prints as a network client is told it.
#[derive(Debug, Serialize, Deserialize)]
pub enum Refusal {
    /// A rule asks, and the caller has offered no proposal yet. Nothing is recorded.
    NeedsReview(Box<Decision>),
    Denied {
        decision: Box<Decision>,
        proposal: Option<String>,
    },
    /// The log could not be written, so nothing may happen.
    Unrecorded {
        cause: String,
    },
    /// The grants of its host changed after the gate had derived the call, so it must be derived again.
    Outdated {
        grants_version: u64,
    },
}

const OUTDATED: &str = "The session's grants for this host changed while this was being decided. Try it again.";

impl Refusal {
    pub fn decision(&self) -> Option<&Decision> {
        match self {
            Self::NeedsReview(decision) | Self::Denied { decision, .. } => Some(decision),
            Self::Unrecorded { .. } | Self::Outdated { .. } => None,
        }
    }

    pub fn proposal(&self) -> Option<&str> {
        if let Self::Denied { proposal, .. } = self { proposal.as_deref() } else { None }
    }

    /// As a command or an MCP client is told it.
    pub fn brief(&self) -> String {
        match self {
            Self::Unrecorded { cause } => cause.clone(),
            Self::Outdated { .. } => OUTDATED.into(),
            Self::NeedsReview(decision) | Self::Denied { decision, .. } => {
                let Decision { action, rule, why, remedy, .. } = decision.as_ref();
                let resource = action.resource.replace('\n', "\\n");
                format!("refused `{resource:.200}` (rule {rule})\n{why}\n{}", remedy.as_deref().unwrap_or_default())
            }
        }
    }
}

impl Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unrecorded { cause } => writeln!(f, "Stockade refused this, because it cannot be recorded: {cause}"),
            Self::Outdated { .. } => writeln!(f, "Stockade did not send this. {OUTDATED}"),
            Self::NeedsReview(decision) | Self::Denied { decision, .. } => {
                let Decision { rule, why, remedy, action, .. } = decision.as_ref();
                writeln!(
                    f,
                    "Stockade refused this: {} {}\nRule: {rule}\nWhy: {why}",
                    word(action.verb),
                    action.resource
                )?;
                if let Some(id) = self.proposal() {
                    writeln!(f, "Proposal: {id}")?;
                }
                writeln!(f, "Next: {}", remedy.as_deref().unwrap_or_default())
            }
        }
    }
}

impl std::error::Error for Refusal {}

/// Why a message to the other process got no result. Every reply is a `Result` with this error.
#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
pub enum RemoteError {
    #[error("the supervisor has issued no permit for this")]
    NotPermitted,
    #[error("the message between the gate and the supervisor cannot be read: {0}")]
    Malformed(String),
    #[error("too many calls are under way at once\nMake fewer at a time.")]
    Busy,
    #[error("the gate has ended\nStart a new session.")]
    Closed,
    #[error(transparent)]
    Dial(#[from] DialError),
    /// The other process tried, and this is its own error as it prints.
    #[error("{0}")]
    Failed(String),
}

impl RemoteError {
    pub fn failed(error: impl Display) -> Self {
        Self::Failed(error.to_string())
    }
}

#[derive(Clone)]
pub struct Base64(pub Vec<u8>);

impl Serialize for Base64 {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map(Self).map_err(D::Error::custom)
    }
}

/// A payload with its body, which its stored form keeps apart.
#[derive(Clone, Serialize, Deserialize)]
pub struct WholePayload {
    head: Box<Payload>,
    body: Base64,
}

impl From<Payload> for WholePayload {
    fn from(mut head: Payload) -> Self {
        Self { body: Base64(std::mem::take(&mut head.body)), head: head.into() }
    }
}

impl From<WholePayload> for Payload {
    fn from(WholePayload { head, body }: WholePayload) -> Self {
        Self { body: body.0, ..*head }
    }
}
