//! A proposal's content in the exact form that its digest covers, and the check of that digest.
//! A store keeps it so, a team's server sends it so, and `review export` prints it for a job on another machine.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Payload, Proposal, ProposalMetadata};

const VERSION: u32 = 1;

/// `metadata` and `head` are the very texts that the digest covers.
#[derive(Serialize, Deserialize)]
pub struct StoredPayload {
    version: u32,
    pub id: String,
    proposed: String,
    #[serde(rename = "facts")]
    pub(super) metadata: String,
    pub(super) head: String,
    /// In hex.
    pub(super) body: String,
}

#[derive(Debug, thiserror::Error)]
#[error("its stored content was altered after it was proposed")]
pub struct Altered;

#[derive(Debug, thiserror::Error)]
pub enum PayloadError {
    #[error("it is from a newer Stockade")]
    NewerVersion,
    #[error("it is not the proposal with that digest")]
    WrongDigest,
    #[error(transparent)]
    Body(#[from] hex::FromHexError),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

/// JSON holds no NUL, so no part can pass for a piece of the next.
fn digest_of(id: &str, metadata: &str, head: &str, body: &[u8]) -> String {
    crate::digest(&[id.as_bytes(), metadata.as_bytes(), head.as_bytes(), body].join(&0))
}

impl StoredPayload {
    pub(super) fn new(id: &str, proposed: &str, metadata: String, head: String, body: &[u8]) -> Self {
        Self { version: VERSION, id: id.into(), proposed: proposed.into(), metadata, head, body: hex::encode(body) }
    }

    /// With its digest.
    pub(super) fn seal(
        id: &str,
        proposed: &str,
        metadata: &ProposalMetadata,
        head: String,
        body: &[u8],
    ) -> serde_json::Result<(Self, String)> {
        let metadata = serde_json::to_string(metadata)?;
        let digest = digest_of(id, &metadata, &head, body);
        Ok((Self::new(id, proposed, metadata, head, body), digest))
    }

    /// The proposal's digest must cover both this and the proposal's own metadata.
    pub fn payload_of(&self, proposal: &Proposal) -> Result<Payload, Altered> {
        match self.decode(&proposal.digest) {
            Ok((metadata, payload)) if self.id == proposal.id && json!(metadata) == json!(proposal.metadata) => {
                Ok(payload)
            }
            _ => Err(Altered),
        }
    }

    /// With its age, if it is the one that has this digest.
    pub fn open(&self, digest: &str) -> Result<(ProposalMetadata, Payload, Duration), PayloadError> {
        let (metadata, payload) = self.decode(digest)?;
        Ok((metadata, payload, crate::time::age(&self.proposed, SystemTime::now())))
    }

    fn decode(&self, digest: &str) -> Result<(ProposalMetadata, Payload), PayloadError> {
        if self.version != VERSION {
            return Err(PayloadError::NewerVersion);
        }
        let body = hex::decode(&self.body)?;
        if !digest_of(&self.id, &self.metadata, &self.head, &body).eq_ignore_ascii_case(digest.trim()) {
            return Err(PayloadError::WrongDigest);
        }
        Ok((serde_json::from_str(&self.metadata)?, Payload { body, ..serde_json::from_str(&self.head)? }))
    }
}
