//! Reads the state of a proposal's target, at its route's `state` URL.

use std::collections::BTreeSet;

use http::Method;
use ledger::{Form, Observed, Payload, ProposalMetadata, ProposalState, Step};
use policy::Fields;
use serde_json::Value;

use crate::gate::lookup::Reading;
use crate::gate::operations::etag_in;
use crate::gate::{Gate, push};

const MAX_FIELDS_NAMED: usize = 8;

/// With the call's own headers, so that it reads as the same client. Returns the text too.
pub async fn observe(gate: &Gate, url: &str, call: &Payload) -> Result<(Observed, String), String> {
    read(gate, url, call).await.map_err(|problem| {
        let (cause, next) = problem.split_once('\n').unwrap_or((&problem, "Try again, or check the route's `state`."));
        format!("its target's state cannot be read: {cause}\n{next}")
    })
}

async fn read(gate: &Gate, url: &str, call: &Payload) -> Result<(Observed, String), String> {
    let reading = Reading {
        method: Method::GET,
        url: url.into(),
        headers_of_call: &call.headers,
        headers: &[],
        body: Vec::new(),
        most: 1,
    };
    let (head, body) = reading.send(gate).await?;
    let observed =
        |digest| Observed { url: url.into(), status: head.status.as_u16(), etag: etag_in(&head.headers), digest };
    // The text of a 404 often differs each time.
    if observed(String::new()).is_absent() {
        return Ok((observed(ledger::digest(b"")), String::new()));
    }
    if !head.status.is_success() {
        return Err(format!("{url} said {}", head.status));
    }
    Ok((observed(ledger::digest(&body)), String::from_utf8_lossy(&body).into()))
}

/// What has changed, by name only: the log and the agent get this.
pub fn changes(before: &Observed, old_text: &str, (now, text): &(Observed, String)) -> Option<String> {
    let mut changes = Vec::new();
    if before.status != now.status {
        changes.push(format!("its status was {} and is {}", before.status, now.status));
    }
    if before.etag != now.etag {
        let [old, new] = [before, now].map(|state| state.etag.as_deref().unwrap_or("none"));
        changes.push(format!("its ETag was {old:.80} and is {new:.80}"));
    }
    if before.digest != now.digest {
        let fields = [old_text, text].map(|text| Fields::of_body(text.as_bytes(), false).unwrap_or_default());
        let [old, new] = fields.each_ref().map(|fields| fields.iter().collect::<BTreeSet<_>>());
        let names: BTreeSet<_> =
            old.symmetric_difference(&new).map(|(name, _)| name.as_str()).filter(|name| !name.is_empty()).collect();
        let names: Vec<_> = names.into_iter().take(MAX_FIELDS_NAMED).collect();
        changes.push(format!("its content differs{}{}", if names.is_empty() { "" } else { " in " }, names.join(", ")));
    }
    (!changes.is_empty()).then(|| format!("the target has changed: {}", changes.join("; ")))
}

/// Settles an unknown outcome, if the target's state proves it. The error says why it does not.
pub async fn check_destination(gate: &Gate, id: &str) -> Result<(), String> {
    let proposal = gate.desk.get(id).await?;
    let stored = proposal.clone();
    let payload = gate.desk.run(move |store| store.payload(&stored)).await?.ok_or("its payload is deleted")?;
    let (state, note) = match &proposal.metadata {
        ProposalMetadata { form: Form::Push, .. } => push::check(gate, &payload).await?,
        ProposalMetadata { observed: Some(before), method, .. } => {
            compare(gate, before, method.as_deref(), &payload).await?
        }
        _ => return Err("it has no route with a `state` to check".into()),
    };
    let (waited, time_limit) =
        (proposal.steps.last().map(Step::age).unwrap_or_default(), gate.desk.settings.review.timeout());
    // A slow server may still be at it.
    if state == ProposalState::Failed && waited < time_limit {
        let left = (time_limit - waited).as_secs() + 1;
        return Err(format!("the target is unchanged so far, which proves nothing for {left} more seconds"));
    }
    gate.desk.run(move |store| store.advance(&proposal.id, ProposalState::Unknown, Step::noting(state, note))).await
}

async fn compare(
    gate: &Gate,
    before: &Observed,
    method: Option<&str>,
    payload: &Payload,
) -> Result<(ProposalState, &'static str), String> {
    let (now, text) = observe(gate, &before.url, payload).await?;
    let as_json = |bytes| serde_json::from_slice::<Value>(bytes).ok();
    let holds_payload = text.as_bytes() == payload.body
        || as_json(text.as_bytes()).is_some_and(|now| Some(now) == as_json(&payload.body));
    match (method, before.url == payload.url) {
        (_, false) | (Some("POST"), _) => {
            Err("its route's `state` cannot show whether this very call took effect".into())
        }
        _ if now == *before => Ok((ProposalState::Failed, "checked: the target is as it was before")),
        (Some("PUT"), true) if holds_payload && !now.is_absent() => {
            Ok((ProposalState::Done, "checked: the target holds the payload"))
        }
        (Some("DELETE"), true) if now.is_absent() => Ok((ProposalState::Done, "checked: the target is gone")),
        _ => Err("the target has changed, but something else could have changed it".into()),
    }
}
