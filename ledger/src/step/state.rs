//! The states of a proposal, and the only moves between them.

use serde::{Deserialize, Serialize};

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
