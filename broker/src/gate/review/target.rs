//! Reads the state of a proposal's target, at its route's `state` URL.

use std::collections::BTreeSet;
use std::time::Duration;

use http::header::ETAG;
use http_body_util::{BodyExt, Limited};
use ledger::{Facts, Observed, Payload, ProposalState, Step};
use policy::Fields;
use serde_json::Value;

use super::payload::{Replay, STORED};
use crate::gate::{Gate, forward};
use crate::permit::{Refusal, Ruled};

const PATIENCE: Duration = Duration::from_secs(20);
const MOST_FIELDS_NAMED: usize = 8;

/// Headers that start like this are about the call's own body or effect.
#[rustfmt::skip]
const NOT_FOR_A_READ: &[&str] =
    &["content-", "if-", "range", "upgrade", "connection", "sec-websocket-", "idempotency-key", "x-amz-", "x-ms-blob-"];

/// With the call's own headers, so that it reads as the same client. Returns the text too.
pub async fn observe(gate: &Gate, url: &str, call: &Payload) -> Result<(Observed, String), String> {
    let read = tokio::time::timeout(PATIENCE, read(gate, url, call)).await;
    let read = read.unwrap_or_else(|_| Err(format!("no answer in {} seconds", PATIENCE.as_secs())));
    read.map_err(|problem| {
        let (cause, next) = problem.split_once('\n').unwrap_or((&problem, "Try again, or check the route's `state`."));
        format!("its target's state cannot be read: {cause}\n{next}")
    })
}

async fn read(gate: &Gate, url: &str, call: &Payload) -> Result<(Observed, String), String> {
    let kept = |(name, value): &(String, String)| match name.as_str() {
        "x-amz-content-sha256" => Some((name.clone(), ledger::digest(b""))),
        _ if NOT_FOR_A_READ.iter().any(|start| name.starts_with(start)) => None,
        _ => Some((name.clone(), value.clone())),
    };
    let payload =
        Payload { url: url.into(), headers: call.headers.iter().filter_map(kept).collect(), ..Payload::default() };
    let (endpoint, mut replay) = Replay::of(gate, Some("GET"), &payload)?;
    let call = replay.call(gate, &endpoint, true).await;
    let permit = match gate.judge.authorize(&call).await {
        Ok(Ruled::Permitted(permit)) => permit,
        Ok(Ruled::NeedsReview(decision)) => {
            return Err(format!("the rule `{}` asks about that read too", decision.rule));
        }
        Err(Refusal::Decided(decision, _)) => return Err(format!("the rule `{}` denies that read", decision.rule)),
        Err(Refusal::Unrecorded(error)) => return Err(error.to_string()),
    };
    let reply = forward::forward(gate, None, permit, &call.origin(), replay.request, replay.buffered).await;
    let (head, body) = reply.map_err(|fault| fault.text())?.into_parts();
    let observed = |digest| Observed {
        url: url.into(),
        status: head.status.as_u16(),
        etag: head.headers.get(ETAG).and_then(|tag| tag.to_str().ok()).map(str::to_owned),
        digest,
    };
    // The text of a 404 often differs each time.
    if observed(String::new()).is_absent() {
        return Ok((observed(ledger::digest(b"")), String::new()));
    }
    if !head.status.is_success() {
        return Err(format!("{url} said {}", head.status));
    }
    let body = Limited::new(body, STORED.bytes).boxed_unsync().collect().await;
    let body = body.map_err(|cause| format!("{cause}\nIts limit is 1 MiB. Check the route's `state`."))?.to_bytes();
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
        let names: Vec<_> = names.into_iter().take(MOST_FIELDS_NAMED).collect();
        changes.push(format!("its content differs{}{}", if names.is_empty() { "" } else { " in " }, names.join(", ")));
    }
    (!changes.is_empty()).then(|| format!("the target has changed: {}", changes.join("; ")))
}

/// Settles an unknown outcome, if the target's state proves it. The error says why it does not.
pub async fn check_destination(gate: &Gate, id: &str) -> Result<(), String> {
    let proposal = gate.desk.get(id).await?;
    let Facts { observed: Some(before), method, .. } = &proposal.facts else {
        return Err("its route has no `state` to check".into());
    };
    let stored = proposal.clone();
    let payload = gate.desk.run(move |store| store.payload(&stored)).await?.ok_or("its payload is deleted")?;
    let (now, text) = observe(gate, &before.url, &payload).await?;
    let as_json = |bytes| serde_json::from_slice::<Value>(bytes).ok();
    let holds_payload = text.as_bytes() == payload.body
        || as_json(text.as_bytes()).is_some_and(|now| Some(now) == as_json(&payload.body));
    let (waited, patience) =
        (proposal.steps.last().map(Step::age).unwrap_or_default(), gate.desk.settings.review.timeout());
    let (state, note) = match (method.as_deref(), before.url == payload.url) {
        (_, false) | (Some("POST"), _) => {
            return Err("its route's `state` cannot show whether this very call took effect".into());
        }
        // A slow server may still be at it.
        _ if now == *before && waited < patience => {
            return Err(format!(
                "the target is unchanged so far, which proves nothing for {} more seconds",
                (patience - waited).as_secs() + 1
            ));
        }
        _ if now == *before => (ProposalState::Failed, "checked: the target is as it was before"),
        (Some("PUT"), true) if holds_payload && !now.is_absent() => {
            (ProposalState::Done, "checked: the target holds the payload")
        }
        (Some("DELETE"), true) if now.is_absent() => (ProposalState::Done, "checked: the target is gone"),
        _ => return Err("the target has changed, but something else could have changed it".into()),
    };
    gate.desk.run(move |store| store.advance(&proposal.id, ProposalState::Unknown, Step::noting(state, note))).await
}
