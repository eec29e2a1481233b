//! A proposal before it is stored, and the digests that tell a retry from another call.

use ipc::{CallDraft, PLACEHOLDER_KEY_ID};
use ledger::{Delivery, Form, Payload, Statement};
use policy::{Bounds, Call, Operation, word};
use profiles::{HostName, Protocol, ResourceKind};
use serde_json::{Value, json};

const MAX_OPERATIONS_NAMED: usize = 4;

/// Headers that start like this differ between tries of one call. Those of the first try are the ones sent.
#[rustfmt::skip]
const CHANGING: &[&str] = &[
    "date", "x-amz-date", "x-ms-date", "user-agent", "content-length", "sec-websocket-key", "idempotency-key",
    "x-request-id", "x-correlation-id", "x-ms-client-request-id", "amz-sdk-", "x-stainless-", "x-goog-api-client",
    "traceparent", "tracestate", "baggage", "sentry-trace", "x-amzn-trace-id", "mcp-session-id",
    "kubectl-session", "audit-id", "x-goog-gcs-idempotency-token", "x-cloud-trace-context", "x-ms-correlation-request-id",
];

pub struct ReviewRequest {
    pub(super) form: Form,
    pub(super) effect: String,
    /// Equal for identical retries.
    pub(super) dedup_digest: String,
    /// If it changes, an approval no longer counts.
    pub(super) state_digest: Option<String>,
    pub(super) payload: Payload,
    pub(super) statement: Option<Statement>,
}

impl ReviewRequest {
    /// `dedup_key` is equal for identical retries, and `evidence` is for the reviewer.
    pub fn local(form: Form, effect: String, dedup_key: &[u8], evidence: String) -> Box<Self> {
        let payload = Payload { observed: Some(evidence), ..Payload::default() };
        let dedup_digest = ledger::digest(dedup_key);
        Self { form, effect, dedup_digest, state_digest: None, payload, statement: None }.into()
    }

    pub fn resting_on(mut self: Box<Self>, state_digest: Option<String>) -> Box<Self> {
        self.state_digest = state_digest;
        self
    }

    pub fn with_body(mut self: Box<Self>, body: Vec<u8>) -> Box<Self> {
        self.payload.body = body;
        self
    }

    /// `None` for what no honest gate sends.
    pub(crate) fn network(call: &Call<'_>, draft: CallDraft) -> Option<Box<Self>> {
        let CallDraft { form, payload, statement, dedup_key, dedup_url, .. } = draft;
        statement.as_ref().map(ipc::check_statement).transpose().ok()?;
        let mut payload = Payload { local: None, observed: None, ..payload.into() };
        let is_fit = match form {
            Form::Network | Form::Push | Form::Statement => true,
            // Its approval can be resumed.
            Form::Tool => {
                call.grant.is_some_and(|(_, host)| host.protocol == Some(Protocol::Mcp))
                    && call.operations.iter().any(|operation| operation.action.kind == ResourceKind::Tool)
            }
            Form::Command | Form::Secret | Form::Edit => false,
        };
        if !is_fit || !leads_to(&payload.url, call) {
            return None;
        }
        // A protocol may have added evidence of its own.
        if payload.operations.is_empty() {
            payload.operations.clone_from(&call.operations);
        }
        let method = call.http.as_ref().map(|http| http.method.as_str());
        let url = dedup_url.as_ref().unwrap_or(&payload.url);
        let body = dedup_key.as_ref().map_or(&payload.body[..], String::as_bytes);
        // These are not derived again, so an approval must be of the same ones.
        let operations = (form == Form::Tool).then(|| state_digest(&payload.operations));
        let parts = [json!([method, url, ledger::digest(body)]), json!([lasting_headers(&payload), operations])];
        let dedup_digest = parts.map(|part| ledger::digest(part.to_string().as_bytes())).concat();
        let state_digest = state_digest(&call.operations);
        Some(Self { form, effect: effect(call), dedup_digest, state_digest, payload, statement }.into())
    }
}

/// A reviewer reads the URL, and the supervisor dials the call's host. So the two must agree.
pub fn leads_to(url: &str, call: &Call<'_>) -> bool {
    let Some((scheme, rest)) = url.split_once("://") else { return false };
    let authority = rest.split(['/', '?', '#']).next().and_then(|authority| authority.rsplit('@').next());
    let usual_port = match scheme {
        "https" => Some(443),
        "http" => Some(80),
        _ => None,
    };
    HostName::with_port(authority.unwrap_or_default()).is_ok_and(|(host, port)| {
        (host == *call.host || (host.is_loopback() && call.host.is_loopback()))
            && port.or(usual_port) == Some(call.port)
    })
}

fn lasting_headers(payload: &Payload) -> Vec<&(String, String)> {
    let is_lasting = |(name, value): &&(String, String)| {
        let is_signature = name == "authorization" && value.contains(PLACEHOLDER_KEY_ID);
        !is_signature && !CHANGING.iter().any(|start| name.starts_with(start))
    };
    let mut headers: Vec<_> = payload.headers.iter().filter(is_lasting).collect();
    headers.sort_by_key(|(name, _)| name);
    headers
}

fn effect(call: &Call<'_>) -> String {
    if let Some(effect) = call.route_and_state().and_then(|(route, _)| route.effect.clone()) {
        return effect;
    }
    let more = call.operations.len().checked_sub(MAX_OPERATIONS_NAMED + 1).map(|more| format!("and {} more", more + 1));
    let named = call.operations.iter().take(MAX_OPERATIONS_NAMED).map(Operation::summary);
    match &call.http {
        _ if !call.operations.is_empty() => {
            // The operations are the gate's word, and need not name the host that an approval would open.
            let opening = call.grant.is_none().then(|| format!("it opens {}:{}", call.host, call.port));
            opening.into_iter().chain(named).chain(more).collect::<Vec<_>>().join("; ")
        }
        Some(http) => format!("{}: one {} request to {}", word(call.action().verb), http.method, call.host),
        None => format!("one connection to {}, which can carry anything", call.host),
    }
}

/// Of what the operations are, and what they rest on.
pub fn state_digest(operations: &[Operation]) -> Option<String> {
    let part = |operation: &Operation| {
        let finding = operation.finding_id();
        json!([operation.action.resource, operation.name, finding, operation.state])
    };
    let parts: Value = operations.iter().map(part).collect();
    (!operations.is_empty()).then(|| ledger::digest(parts.to_string().as_bytes()))
}

/// `scopes` is the profile's `[credentials]`.
pub fn delivery(call: &Call<'_>, scopes: &Value, bounds: &Bounds) -> Delivery {
    let bounds = || json!([bounds.summary(), call.grant.map(|(_, host)| &host.mcp)]).to_string();
    Delivery {
        address: call.grant.and_then(|(_, host)| host.address).map(|address| address.to_string()),
        credential: call.credential().map(str::to_owned),
        scope: call.credential().map(|name| scopes[name].clone()),
        bounds: (!call.operations.is_empty()).then(|| ledger::digest(bounds().as_bytes())),
    }
}

/// The whole URL of its route's `state`.
pub fn state_url(call: &Call<'_>) -> Option<String> {
    Some(call.origin() + &call.route_and_state()?.1?)
}
