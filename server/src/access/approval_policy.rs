//! Who may decide one proposal, by the configuration as it is now.

use std::collections::BTreeSet;

use ledger::{ProposalMetadata, Ruling};
use policy::{Authority, Reviewer};

use super::Caller;
use crate::config::ProjectConfig;
use crate::error::NoReviewers;

/// A ruling's `authority` is this, or `group NAME`.
pub const ADMINISTRATOR: &str = "an administrator";

pub struct ApprovalPolicy {
    /// As rulings name them.
    holders: Vec<String>,
    approvals: usize,
    is_independent: bool,
}

impl ApprovalPolicy {
    pub fn over(metadata: &ProposalMetadata, project: &ProjectConfig) -> Result<Self, NoReviewers> {
        if project.authority.is_empty() {
            return Ok(Self { holders: vec![ADMINISTRATOR.into()], approvals: 1, is_independent: false });
        }
        let place = |action| project.authority.iter().position(|entry| entry.covers(action));
        if metadata.actions().any(|action| place(action) != place(&metadata.action)) {
            return Err(NoReviewers::MixedActions);
        }
        let entry = project.authority.iter().find(|entry| entry.covers(&metadata.action));
        let entry = entry.ok_or(NoReviewers::NoRule)?;
        let holders = entry.groups.iter().map(|group| format!("group {group}")).collect();
        Ok(Self { holders, approvals: entry.approvals.unwrap_or(1), is_independent: entry.independent })
    }

    /// The authority by which this caller decides what `owner` sent.
    pub fn admit(&self, caller: &Caller, owner: &str) -> Option<&String> {
        let person = caller.person.as_ref()?;
        let is_held = |holder: &&String| match holder.strip_prefix("group ") {
            Some(group) => person.is_in(group),
            None => person.is_administrator,
        };
        self.holders.iter().find(is_held).filter(|_| !(self.is_independent && caller.id == owner))
    }

    pub fn is_met_by<'r>(&self, rulings: impl Iterator<Item = &'r Ruling>, owner: &str) -> bool {
        let people = rulings.filter(|ruling| ruling.approves && self.holders.contains(&ruling.authority));
        let people = people.filter_map(|ruling| match &ruling.proof {
            policy::Proof::Team(id) => Some(id).filter(|id| !(self.is_independent && *id == owner)),
            _ => None,
        });
        people.collect::<BTreeSet<_>>().len() >= self.approvals
    }

    /// For showing.
    pub fn described(&self, sender: &str) -> Authority {
        let reviewers = self.holders.iter().map(|name| Reviewer { name: name.clone(), proofs: Vec::new() }).collect();
        Authority {
            name: "team".into(),
            reviewers,
            approvals: self.approvals,
            excluded: self.is_independent.then(|| sender.into()),
        }
    }
}
