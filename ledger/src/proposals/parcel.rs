//! A pending proposal as one file, for a job on another machine to carry out.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::store::{Fault, content, digest_of, ids};
use super::transitions::insert;
use super::{Facts, Payload, Proposal, ProposalState, Proposals, Step, StoreError};

const VERSION: u32 = 1;

/// `facts` and `head` are the very texts that the digest covers.
#[derive(Serialize, Deserialize)]
pub struct Parcel {
    version: u32,
    pub id: String,
    proposed: String,
    facts: String,
    head: String,
    /// In hex.
    body: String,
}

impl Parcel {
    /// With its age, if it is the one that has this digest.
    pub fn open(&self, digest: &str) -> Result<(Facts, Payload, Duration), String> {
        if self.version != VERSION {
            return Err("it is from a newer Stockade".into());
        }
        let body = hex::decode(&self.body).map_err(|cause| cause.to_string())?;
        if !digest_of(&self.id, &self.facts, &self.head, &body).eq_ignore_ascii_case(digest.trim()) {
            return Err("it is not the proposal with that digest".into());
        }
        let facts = serde_json::from_str(&self.facts).map_err(|cause| cause.to_string())?;
        let head = serde_json::from_str(&self.head).map_err(|cause| cause.to_string())?;
        Ok((
            facts,
            Payload { body, ..head },
            Step { at: self.proposed.clone(), ..Step::to(ProposalState::Pending) }.age(),
        ))
    }
}

impl Proposals {
    pub fn export(&mut self, proposal: &Proposal) -> Result<Parcel, StoreError> {
        let Proposal { id, state, steps, .. } = proposal;
        self.transact(|db| {
            if *state != ProposalState::Pending {
                return Err(Fault::Refused(format!("{id} is {state}, and only a pending proposal can be handed on")));
            }
            let (facts, head, body) = content(db, id)?;
            let proposed = steps.first().map(|step| step.at.clone()).unwrap_or_default();
            Ok(Parcel { version: VERSION, id: id.clone(), proposed, facts, head, body: hex::encode(body) })
        })
    }

    /// It is pending here for `life`, with `note` on its first step.
    pub fn import(
        &mut self,
        id: &str,
        facts: &Facts,
        payload: &Payload,
        life: Duration,
        note: &str,
    ) -> Result<Proposal, StoreError> {
        self.transact(|db| match ids(db, "id = ?1", [id])?.is_empty() {
            true => insert(db, id, facts, payload, life, &Step::noting(ProposalState::Pending, note)),
            false => Err(Fault::Refused(format!("{id} is here already\n`stockade log {id}` tells its story."))),
        })
    }
}
