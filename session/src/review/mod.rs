//! The host's side of review: showing a proposal, and getting a decision on it from a person or a program.

pub(crate) mod automatic;
pub mod host;
pub mod origin;
pub mod prompt;
pub mod signature;

use std::time::Duration;

use ledger::{Proposal, Ruling};
use policy::Proof;

/// The store fills in the reviewer's name and authority.
pub fn ruling(proposal: &Proposal, approves: bool, proof: Proof, reading: Duration) -> Ruling {
    Ruling {
        approves,
        reviewer: String::new(),
        authority: String::new(),
        proof,
        digest: proposal.digest.clone(),
        signature: None,
        comment: None,
        reading_ms: reading.as_millis().try_into().unwrap_or(u64::MAX),
    }
}
