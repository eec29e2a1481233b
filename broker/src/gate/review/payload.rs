//! Takes a request down for a proposal, and makes a request of that again. What is stored is what is sent.

use http::{HeaderMap, HeaderName, Request};
use ledger::{Form, Payload, Statement};
use policy::{Call, Finding, Operation, SizeLimit};

use super::inside;
use crate::gate::body::{Buffered, Limit, Upload, whole};
use crate::gate::lookup::lasting_headers;
use crate::gate::request::{derive, examine, read_for_rules, screen};
use crate::gate::{Endpoint, Gate};
use crate::mint::PLACEHOLDER_KEY_ID;

pub const STORED: Limit = Limit { bytes: 1 << 20, advice: SizeLimit::StoredPayload };

/// The agent's reason, evidence, tier, and the proposal that it corrects. They never leave the gate.
pub static STATEMENT_HEADERS: [HeaderName; 4] = [
    HeaderName::from_static("stockade-reason"),
    HeaderName::from_static("stockade-evidence"),
    HeaderName::from_static("stockade-tier"),
    HeaderName::from_static("stockade-corrects"),
];

/// Headers that start like this differ between tries of one call. Those of the first try are the ones sent.
#[rustfmt::skip]
const CHANGING: &[&str] = &[
    "date", "x-amz-date", "x-ms-date", "user-agent", "content-length", "sec-websocket-key", "idempotency-key",
    "x-request-id", "x-correlation-id", "x-ms-client-request-id", "amz-sdk-", "x-stainless-", "x-goog-api-client",
    "traceparent", "tracestate", "baggage", "sentry-trace", "x-amzn-trace-id", "mcp-session-id",
];

pub struct Asked {
    pub payload: Payload,
    pub statement: Option<Statement>,
    pub form: Form,
    /// What makes it the same call as another, where its bytes differ between tries.
    pub dedup_key: Option<String>,
    /// Likewise, where its URL differs.
    pub dedup_url: Option<String>,
}

impl Asked {
    pub async fn read(
        request: &mut Request<Upload>,
        buffered: Option<Buffered>,
        origin: &str,
    ) -> Result<Self, Finding> {
        let body = match buffered {
            Some(buffered) if buffered.bytes.len() > STORED.bytes => return Err(Finding::TooLarge(STORED.advice)),
            Some(buffered) => buffered,
            None => Buffered::read(request.body_mut(), STORED).await?,
        };
        Self::of(request, body.bytes.to_vec(), origin)
    }

    pub fn of<B>(request: &Request<B>, body: Vec<u8>, origin: &str) -> Result<Self, Finding> {
        let statement = statement_in(request.headers()).map_err(Finding::Malformed)?;
        let url = format!("{origin}{}", request.uri().path_and_query().map_or("/", |target| target.as_str()));
        let payload = Payload { url, headers: lasting_headers(request.headers()), body, ..Payload::default() };
        Ok(Self { payload, statement, form: Form::Network, dedup_key: None, dedup_url: None })
    }

    /// For what a client does on a connection that it holds open.
    pub fn held(form: Form, url: String, body: Vec<u8>) -> Self {
        Self {
            payload: Payload { url, body, needs_client: true, ..Payload::default() },
            statement: None,
            form,
            dedup_key: None,
            dedup_url: None,
        }
    }
}

fn statement_in(headers: &HeaderMap) -> Result<Option<Statement>, String> {
    let text = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
    let [reason, evidence, tier, corrects] = STATEMENT_HEADERS.each_ref().map(text);
    let statement = Statement { reason, evidence, tier: tier.map(|tier| tier.parse().unwrap_or(u8::MAX)), corrects };
    inside::check(&statement).map(|()| Some(statement).filter(|said| *said != Statement::default()))
}

/// Equal for identical retries.
pub fn digest_of_call(method: Option<&str>, Asked { payload, dedup_key, dedup_url, form, .. }: &Asked) -> String {
    let (Payload { url, headers, .. }, body) =
        (payload, dedup_key.as_ref().map_or(&payload.body[..], String::as_bytes));
    let url = dedup_url.as_ref().unwrap_or(url);
    let is_lasting = |(name, value): &&(String, String)| {
        let is_signature = name == "authorization" && value.contains(PLACEHOLDER_KEY_ID);
        !is_signature && !CHANGING.iter().any(|start| name.starts_with(start))
    };
    let mut headers: Vec<_> = headers.iter().filter(is_lasting).collect();
    headers.sort_by_key(|(name, _)| name);
    // These are not derived again, so an approval must be of the same ones.
    let operations = (*form == Form::Tool).then(|| state_digest(&payload.operations));
    let parts = [serde_json::json!([method, url, ledger::digest(body)]), serde_json::json!([headers, operations])];
    parts.map(|part| ledger::digest(part.to_string().as_bytes())).concat()
}

/// What the operations are, and what they rest on.
pub fn state_digest(operations: &[Operation]) -> Option<String> {
    let parts: Vec<_> = operations
        .iter()
        .map(|operation| (&operation.action.resource, &operation.name, operation.finding_id(), &operation.state))
        .collect();
    (!operations.is_empty()).then(|| ledger::digest(serde_json::json!(parts).to_string().as_bytes()))
}

/// A request that the gate makes itself. It takes the same road as a client's.
pub struct Replay {
    pub request: Request<Upload>,
    /// Once `call` has had to read it.
    pub buffered: Option<Buffered>,
}

impl Replay {
    /// With no `method` it stands for a connection, and its request is not used.
    pub fn of(gate: &Gate, method: Option<&str>, payload: &Payload) -> Result<(Endpoint, Self), String> {
        let request = Request::builder().method(method.unwrap_or("GET")).uri(&payload.url);
        let request =
            payload.headers.iter().fold(request, |request, (name, value)| request.header(name, value.as_bytes()));
        let request = request.body(Upload::stored(whole(payload.body.clone())));
        let request = request.map_err(|cause| format!("{} is not a request: {cause}", ledger::mask(&payload.url)))?;
        Ok((Endpoint::of(request.uri(), &gate.hosts)?, Self { request, buffered: None }))
    }

    /// With no `operations`, they are derived anew.
    pub async fn call<'a>(&mut self, gate: &'a Gate, endpoint: &'a Endpoint, operations: Vec<Operation>) -> Call<'a> {
        let mut call = Call { operations, ..endpoint.call(&gate.hosts) };
        if endpoint.is_http {
            derive(&self.request, &mut call);
            self.buffered = examine(gate, &mut self.request, &mut call).await;
        }
        call
    }

    pub async fn own_read<'a>(&mut self, gate: &'a Gate, endpoint: &'a Endpoint) -> Call<'a> {
        let (mut call, Self { request, buffered }) = (endpoint.call(&gate.hosts), self);
        derive(request, &mut call);
        call.http.iter_mut().for_each(|http| http.reads_state = true);
        call.finding = match screen(gate, request, &call, buffered).await {
            Ok(()) => read_for_rules(gate, request, &mut call, buffered).await.err(),
            Err(finding) => Some(finding),
        };
        call
    }
}
