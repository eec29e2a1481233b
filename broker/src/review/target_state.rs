//! The state of what a network call would change, which the gate reads at its route's `state` URL.
//! It shows whether an approval still holds, and sometimes whether a call with no answer took effect.

use std::collections::BTreeSet;

use ipc::{GateOrder, PushState, TargetState};
use ledger::ProposalState::{self, Done, Failed, Unknown};
use ledger::{Form, Observed, Payload, ProposalMetadata, Step};
use policy::Fields;
use serde_json::Value;

use super::ReviewService;
use super::error::{ReviewError, Unproven};

const MAX_FIELDS_NAMED: usize = 8;

type ProvenOutcome = (ProposalState, &'static str);

impl ReviewService {
    /// With the call's own headers, so that it reads as the same client.
    pub(super) fn observe(&self, url: &str, call: &Payload) -> Result<TargetState, ReviewError> {
        let order = GateOrder::Observe { url: url.into(), headers: call.headers.clone() };
        let state: TargetState = self.gate.ask(&order, &[]).map_err(|error| {
            let text = error.to_string();
            let (cause, advice) = text.split_once('\n').unwrap_or((&text, "Try again, or check the route's `state`."));
            ReviewError::Unobservable { cause: cause.into(), advice: advice.into() }
        })?;
        Ok(TargetState { observed: Observed { url: url.into(), ..state.observed }, ..state })
    }

    /// Settles an unknown outcome, if the target's state proves it. The error says why it does not.
    pub fn resolve_unknown(&self, id: &str) -> Result<(), ReviewError> {
        let proposal = self.store.get(id)?;
        let payload = self.store.with(|store| store.payload(&proposal))?.ok_or(Unproven::PayloadDeleted)?;
        let (state, note) = match &proposal.metadata {
            ProposalMetadata { form: Form::Push, .. } => self.compare_refs(payload)?,
            ProposalMetadata { observed: Some(before), method, .. } => {
                compare(before, &self.observe(&before.url, &payload)?, method.as_deref(), &payload)?
            }
            _ => return Err(Unproven::NoStateUrl.into()),
        };
        let waited = proposal.steps.last().map(Step::age).unwrap_or_default();
        let timeout = self.settings.review.timeout();
        // A slow server may still be at it.
        if state == Failed && waited < timeout {
            return Err(Unproven::TooEarly { seconds: (timeout - waited).as_secs() + 1 }.into());
        }
        Ok(self.store.advance(id, Unknown, Step::noting(state, note))?)
    }

    fn compare_refs(&self, payload: Payload) -> Result<ProvenOutcome, ReviewError> {
        match self.gate.ask(&GateOrder::CheckPush { payload: payload.into() }, &[])? {
            PushState::AsPushed => Ok((Done, "checked: the server has every ref as it was pushed")),
            PushState::AsBefore => Ok((Failed, "checked: the server has every ref as it was before")),
            PushState::Neither => Err(Unproven::MixedRefs.into()),
        }
    }
}

fn compare(
    before: &Observed,
    now: &TargetState,
    method: Option<&str>,
    payload: &Payload,
) -> Result<ProvenOutcome, Unproven> {
    let TargetState { observed: now, text } = now;
    let as_json = |bytes| serde_json::from_slice::<Value>(bytes).ok();
    let holds_payload = text.as_bytes() == payload.body
        || as_json(text.as_bytes()).is_some_and(|now| Some(now) == as_json(&payload.body));
    match method {
        _ if before.url != payload.url || method == Some("POST") => Err(Unproven::Inconclusive),
        _ if now == before => Ok((Failed, "checked: the target is as it was before")),
        Some("PUT") if holds_payload && !now.is_absent() => Ok((Done, "checked: the target holds the payload")),
        Some("DELETE") if now.is_absent() => Ok((Done, "checked: the target is gone")),
        _ => Err(Unproven::ChangedOtherwise),
    }
}

/// By name only: the log and the agent get these.
pub fn differences(before: &Observed, old_text: &str, now: &TargetState) -> Vec<String> {
    let TargetState { observed: now, text } = now;
    let mut differences = Vec::new();
    if before.status != now.status {
        differences.push(format!("its status was {} and is {}", before.status, now.status));
    }
    if before.etag != now.etag {
        let [old, new] = [before, now].map(|state| state.etag.as_deref().unwrap_or("none"));
        differences.push(format!("its ETag was {old:.80} and is {new:.80}"));
    }
    if before.digest != now.digest {
        let fields = [old_text, text].map(|text| Fields::of_body(text.as_bytes(), false).unwrap_or_default());
        let [old, new] = fields.each_ref().map(|fields| fields.iter().collect::<BTreeSet<_>>());
        let names: BTreeSet<_> =
            old.symmetric_difference(&new).map(|(name, _)| name.as_str()).filter(|name| !name.is_empty()).collect();
        let names: Vec<_> = names.into_iter().take(MAX_FIELDS_NAMED).collect();
        differences.push(format!(
            "its content differs{}{}",
            if names.is_empty() { "" } else { " in " },
            names.join(", ")
        ));
    }
    differences
}
