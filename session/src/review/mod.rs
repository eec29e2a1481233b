//! The host's side of review: showing a proposal, and getting a decision on it from a person or a program.

pub(crate) mod automatic;
pub mod host;
pub mod host_prompt;
pub mod listeners;
pub mod origin;
pub mod prompt;
pub mod signature;

use std::hash::{BuildHasher, RandomState};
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

/// Different numbers to type. The session cannot know them, so neither a look-alike prompt nor a key that was pressed in
/// advance makes a choice.
fn codes<const COUNT: usize>() -> [String; COUNT] {
    let random = RandomState::new();
    let mut draws = (0u64..).map(|draw| (10_000 + random.hash_one(draw) % 90_000).to_string());
    let mut drawn = Vec::new();
    std::array::from_fn(|_| {
        let code = draws.find(|code| !drawn.contains(code)).unwrap_or_default();
        drawn.push(code.clone());
        code
    })
}

fn may_decide(proposal: &Proposal, user: &str) -> bool {
    let by_profile = || proposal.metadata.authority.admit(&Proof::User(user.to_owned())).is_ok();
    proposal.team.as_ref().map_or_else(by_profile, |team| team.may_decide)
}
