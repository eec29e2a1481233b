//! The calls `proposal` and `decide`, with which a client acts as an automatic reviewer of this session's proposals.

use std::time::Duration;

use ledger::{Proposal, Proposals};
use serde_json::{Value, json};
use views::sheet::Sheet;

use super::state::ControlledSession;
use crate::control::{ControlError, ErrorCode, ReviewChoice};
use crate::review::automatic;

pub fn show(session: &ControlledSession, id: &str) -> Result<Value, ControlError> {
    let (mut store, proposal) = find(session, id)?;
    let sheet = Sheet::of(&mut store, proposal, false).map_err(|error| ErrorCode::Failed.because(error))?;
    Ok(json!({"proposal": sheet.json()}))
}

pub fn decide(
    session: &ControlledSession,
    id: &str,
    digest: &str,
    reviewer: &str,
    choice: ReviewChoice,
    comment: Option<String>,
) -> Result<Value, ControlError> {
    let refused = |why: String| Err(ErrorCode::Refused.because(why));
    if !session.handles.review.reviewers.get(reviewer).is_some_and(|settings| settings.sdk) {
        return refused(format!(
            "the profile has no reviewer {reviewer:?} that a client may act as\n\
             Add `sdk = true` under [review.reviewers.NAME], and name it in [[review.authority]]."
        ));
    }
    let (mut store, proposal) = find(session, id)?;
    if proposal.digest != digest {
        return refused(format!(
            "that is not the digest of {id}\nRead the proposal again, and decide on what it says."
        ));
    }
    if !proposal.metadata.authority.reviewers.iter().any(|known| known.name == reviewer && known.is_automatic()) {
        return refused(format!("{reviewer} has no authority over {id}\nIt needs {}.", proposal.metadata.authority));
    }
    if !automatic::may_be_asked(&mut store, &proposal) {
        return refused(format!(
            "a call to this target was rejected by a person, or may have run\nA person decides {id}, with `stockade review`."
        ));
    }
    let decided =
        automatic::rule(&mut store, &proposal, reviewer, choice == ReviewChoice::Approve, comment, Duration::ZERO);
    Ok(json!({"state": decided.map_err(|error| ErrorCode::Refused.because(error))?.state}))
}

/// A retry may wait on a proposal of an earlier session, so any of this workspace counts.
fn find(session: &ControlledSession, id: &str) -> Result<(Proposals, Proposal), ControlError> {
    let mut store = session.handles.proposals.open().map_err(|error| ErrorCode::Failed.because(error))?;
    let is_here = |proposal: &Proposal| proposal.metadata.workspace == session.handles.workspace.to_string_lossy();
    match store.get(id) {
        Ok(proposal) if proposal.id == id && is_here(&proposal) => Ok((store, proposal)),
        _ => Err(ErrorCode::NotFound
            .because(format!("this workspace has no proposal {id:?}\n`stockade review list` lists them."))),
    }
}
