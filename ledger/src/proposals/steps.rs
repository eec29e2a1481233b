//! The rules for a proposal's steps that hold in every store. Each `Err` is a refusal.

use std::time::{Duration, SystemTime};

use super::ProposalState::{self, *};
use super::{Proposal, Statement};

const MAX_STATEMENTS: usize = 8;

/// A client's own retries should not ask again at once.
const REJECTION_STANDS_FOR: Duration = Duration::from_mins(1);

impl Proposal {
    /// In one workspace.
    pub const MAX_PENDING: usize = 20;

    pub fn too_many_pending() -> String {
        format!(
            "{} proposals of this workspace are waiting already\nAsk the user to decide those, with `stockade review`.",
            Self::MAX_PENDING
        )
    }

    pub fn in_doubt(twin: &str) -> String {
        format!("the same call may have run already, as {twin}\nSettle that one first.")
    }

    /// Whether it answers for the same call, made again by `session`.
    pub fn stands_for(&self, session: &str) -> bool {
        let is_recent =
            self.metadata.session == session && self.steps.last().is_some_and(|step| step.age() < REJECTION_STANDS_FOR);
        !self.state.has_ended() || (self.state == Rejected && is_recent)
    }

    /// False if it has been said already.
    pub fn takes(&self, statement: &Statement) -> Result<bool, String> {
        let said: Vec<_> = self.steps.iter().filter_map(|step| step.unverified.as_ref()).collect();
        match said.contains(&statement) {
            false if said.len() >= MAX_STATEMENTS => Err(format!("a proposal takes {MAX_STATEMENTS} statements")),
            is_known => Ok(!is_known),
        }
    }

    pub fn check_digest(&self, digest: &str) -> Result<(), String> {
        let problem =
            || format!("that is not the digest of {0}\nRead it again with `stockade review show {0}`.", self.id);
        digest.trim().eq_ignore_ascii_case(&self.digest).then_some(()).ok_or_else(problem)
    }

    /// For a step with no ruling.
    pub fn check_step(&self, from: ProposalState, next: ProposalState) -> Result<(), String> {
        match next {
            Approved | Rejected => Err("only a ruling approves or rejects".into()),
            _ if self.state != from => Err(format!("{} is {}, and not {from}", self.id, self.state)),
            _ => Ok(()),
        }
    }

    /// How long it lasts in the state `next`, or its payload does.
    pub fn life_as(&self, next: ProposalState) -> Result<Option<Duration>, String> {
        let Self { id, state, metadata, .. } = self;
        match next {
            _ if !state.may_become(next) => {
                Err(format!("{id} is {state}, and cannot become {next}\n`stockade log {id}` tells why."))
            }
            Approved => Ok(Some(metadata.approved_for)),
            _ => Ok(next.has_ended().then_some(metadata.keep_for)),
        }
    }
}

/// `same` is the latest proposal for that call. If it was taken not to have run and did run, its key stops the repeat.
pub fn idempotency_key(id: &str, same: Option<Proposal>) -> String {
    let doubted = same.filter(|same| same.state == Failed).and_then(|same| same.metadata.idempotency);
    doubted.map_or(format!("stockade-{id}"), |(_, key)| key)
}

/// In milliseconds since 1970.
pub fn after(span: Duration) -> i64 {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    now.saturating_add(span).as_millis().try_into().unwrap_or(i64::MAX)
}
