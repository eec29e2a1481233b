//! All that a proposal's digest covers, as one document: for a job on another machine, or from a team's server.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::store::{Fault, ids, parcel};
use super::transitions::insert;
use super::{LocalStore, Payload, Proposal, ProposalMetadata, ProposalState, Step, StoreError};

const VERSION: u32 = 1;

/// `metadata` and `head` are the very texts that the digest covers.
#[derive(Serialize, Deserialize)]
pub struct StoredPayload {
    version: u32,
    pub id: String,
    proposed: String,
    #[serde(rename = "facts")]
    metadata: String,
    head: String,
    /// In hex.
    body: String,
}

/// JSON holds no NUL, so no part can pass for a piece of the next.
pub(super) fn digest_of(id: &str, metadata: &str, head: &str, body: &[u8]) -> String {
    crate::digest(&[id.as_bytes(), metadata.as_bytes(), head.as_bytes(), body].join(&0))
}

impl StoredPayload {
    /// `body` is in hex.
    pub fn new(proposal: &Proposal, metadata: String, head: String, body: String) -> Self {
        let proposed = proposal.steps.first().map(|step| step.at.clone()).unwrap_or_default();
        Self { version: VERSION, id: proposal.id.clone(), proposed, metadata, head, body }
    }

    pub fn digest(&self) -> Result<String, String> {
        Ok(digest_of(
            &self.id,
            &self.metadata,
            &self.head,
            &hex::decode(&self.body).map_err(|cause| cause.to_string())?,
        ))
    }

    /// It is refused unless the digest covers both it and the proposal's facts.
    pub fn payload_of(&self, proposal: &Proposal) -> Result<Payload, StoreError> {
        match self.open(&proposal.digest) {
            Ok((metadata, payload, _)) if self.id == proposal.id && json!(metadata) == json!(proposal.metadata) => {
                Ok(payload)
            }
            _ => Err(StoreError::Refused("its stored content was altered after it was proposed".into())),
        }
    }

    /// With its age, if it is the one that has this digest.
    pub fn open(&self, digest: &str) -> Result<(ProposalMetadata, Payload, Duration), String> {
        if self.version != VERSION {
            return Err("it is from a newer Stockade".into());
        }
        let body = hex::decode(&self.body).map_err(|cause| cause.to_string())?;
        if !digest_of(&self.id, &self.metadata, &self.head, &body).eq_ignore_ascii_case(digest.trim()) {
            return Err("it is not the proposal with that digest".into());
        }
        let metadata = serde_json::from_str(&self.metadata).map_err(|cause| cause.to_string())?;
        let head = serde_json::from_str(&self.head).map_err(|cause| cause.to_string())?;
        Ok((
            metadata,
            Payload { body, ..head },
            Step { at: self.proposed.clone(), ..Step::to(ProposalState::Pending) }.age(),
        ))
    }
}

impl LocalStore {
    pub fn export(&mut self, proposal: &Proposal) -> Result<StoredPayload, StoreError> {
        let Proposal { id, state, .. } = proposal;
        self.transact(|db| {
            if *state != ProposalState::Pending {
                return Err(Fault::Refused(format!("{id} is {state}, and only a pending proposal can be handed on")));
            }
            Ok(parcel(db, proposal)?)
        })
    }

    /// It is pending here for `life`, with `note` on its first step.
    pub fn import(
        &mut self,
        id: &str,
        metadata: &ProposalMetadata,
        payload: &Payload,
        life: Duration,
        note: &str,
    ) -> Result<Proposal, StoreError> {
        self.transact(|db| match ids(db, "id = ?1", [id])?.is_empty() {
            true => insert(db, id, metadata, payload, life, &Step::noting(ProposalState::Pending, note)),
            false => Err(Fault::Refused(format!("{id} is here already\n`stockade log {id}` tells its story."))),
        })
    }
}
