//! The states of a proposal, and one step in its life, as both its store and a log hold it.

use std::time::{Duration, SystemTime};

use policy::Proof;
use serde::{Deserialize, Serialize};

use crate::time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProposalState {
    Pending,
    Approved,
    Executing,
    Done,
    Failed,
    /// It was sent, and nobody knows whether it took effect.
    Unknown,
    Rejected,
    Expired,
    /// Something that was approved, or the right to it, has changed.
    Stale,
}

impl ProposalState {
    pub const ALL: [Self; 9] = {
        use ProposalState::*;
        [Pending, Approved, Executing, Done, Failed, Unknown, Rejected, Expired, Stale]
    };

    /// Nothing leads back, so `Executing` is entered at most once.
    pub fn may_become(self, next: Self) -> bool {
        use ProposalState::*;
        match self {
            Pending => matches!(next, Pending | Approved | Rejected | Expired | Stale),
            Approved => matches!(next, Executing | Rejected | Expired | Stale),
            // Stale, if the server itself says that the target has changed.
            Executing => matches!(next, Done | Failed | Unknown | Stale),
            Unknown => matches!(next, Done | Failed),
            Done | Failed | Rejected | Expired | Stale => false,
        }
    }

    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Pending | Self::Approved | Self::Executing | Self::Unknown)
    }
}

impl std::fmt::Display for ProposalState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&policy::word(self))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    /// When it happened. A log's record has a `time` of its own.
    pub at: String,
    /// From here on.
    pub state: ProposalState,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// The session that carries it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub executor: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ruling: Option<Ruling>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unverified: Option<Statement>,
    /// Who told a team's server of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
}

/// One reviewer's decision.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ruling {
    pub approves: bool,
    pub reviewer: String,
    pub authority: String,
    pub proof: Proof,
    /// Of what the reviewer read.
    pub digest: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
    /// Since it was shown, or else since it was proposed.
    pub reading_ms: u64,
}

/// The agent's own words. Nothing is decided by them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Statement {
    pub reason: Option<String>,
    pub evidence: Option<String>,
    pub tier: Option<u8>,
    /// The proposal whose effect this one is meant to mend.
    pub corrects: Option<String>,
}

impl Step {
    pub fn to(state: ProposalState) -> Self {
        Self::at(state, SystemTime::now())
    }

    pub(crate) fn at(state: ProposalState, now: SystemTime) -> Self {
        let at = time::rfc3339(now);
        Self { at, state, note: None, executor: None, ruling: None, unverified: None, by: None }
    }

    pub fn noting(state: ProposalState, note: impl Into<String>) -> Self {
        Self { note: Some(note.into()), ..Self::to(state) }
    }

    /// The note for an unknown outcome that a person settles at a team's server, which adds who.
    pub fn resolution(comment: Option<String>) -> String {
        format!("resolved by hand{}", comment.map(|text| format!(": {text}")).unwrap_or_default())
    }

    /// Whether a person, and not the destination, has said what came of the call.
    pub fn is_resolution(&self) -> bool {
        self.note.as_ref().is_some_and(|note| note.starts_with("resolved by "))
    }

    /// Fit to be shown or logged.
    pub fn masked(&self) -> Self {
        let mut step = self.clone();
        let words = step.unverified.iter_mut().flat_map(|said| [&mut said.reason, &mut said.evidence]);
        words.flatten().for_each(|text| *text = crate::mask(text));
        step
    }

    pub fn age(&self) -> Duration {
        time::age(&self.at, SystemTime::now())
    }

    /// Then a clock has gone back, or two machines' differ by more than usual, and its age says nothing.
    pub fn is_in_the_future(&self) -> bool {
        humantime::parse_rfc3339(&self.at).is_ok_and(|at| at > SystemTime::now() + Duration::from_mins(5))
    }
}
