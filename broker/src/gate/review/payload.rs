//! Takes a request down for a proposal, and makes a request of that again. What is stored is what is sent.

use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, EXPECT, HOST};
use http::{HeaderMap, HeaderName, Request};
use ledger::{Payload, Statement};
use policy::{Call, Finding};

use super::inside;
use crate::credentials::PLACEHOLDER_KEY_ID;
use crate::gate::body::{Buffered, Limit, Upload};
use crate::gate::forward::keep_end_to_end;
use crate::gate::request::{derive, examine};
use crate::gate::{Endpoint, Gate};

pub const STORED: Limit = Limit {
    bytes: 1 << 20,
    advice: "This needs review, and the limit for a proposal's payload is 1 MiB. Send less, or ask a person to do it.",
};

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
    "traceparent", "tracestate", "baggage", "sentry-trace", "x-amzn-trace-id",
];

pub struct Asked {
    pub payload: Payload,
    pub statement: Option<Statement>,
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
        let statement = statement_in(request.headers()).map_err(Finding::Malformed)?;
        let mut headers = request.headers().clone();
        keep_end_to_end(&mut headers);
        // The reply may go to another client than this one.
        [HOST, EXPECT, ACCEPT_ENCODING].iter().for_each(|name| drop(headers.remove(name)));
        let headers =
            headers.iter().map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()));
        let url = format!("{origin}{}", request.uri().path_and_query().map_or("/", |target| target.as_str()));
        Ok(Self {
            payload: Payload { url, headers: headers.collect(), body: body.bytes.to_vec(), ..Payload::default() },
            statement,
        })
    }

    pub fn connection(call: &Call<'_>) -> Self {
        Self { payload: Payload { url: call.action().resource, ..Payload::default() }, statement: None }
    }
}

fn statement_in(headers: &HeaderMap) -> Result<Option<Statement>, String> {
    let text = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
    let [reason, evidence, tier, corrects] = STATEMENT_HEADERS.each_ref().map(text);
    let statement = Statement { reason, evidence, tier: tier.map(|tier| tier.parse().unwrap_or(u8::MAX)), corrects };
    inside::check(&statement).map(|()| Some(statement).filter(|said| *said != Statement::default()))
}

/// Equal for identical retries.
pub fn digest_of_call(method: Option<&str>, Payload { url, headers, body, .. }: &Payload) -> String {
    let is_lasting = |(name, value): &&(String, String)| {
        let is_signature = name == "authorization" && value.contains(PLACEHOLDER_KEY_ID);
        !is_signature && !CHANGING.iter().any(|start| name.starts_with(start))
    };
    let mut headers: Vec<_> = headers.iter().filter(is_lasting).collect();
    headers.sort_by_key(|(name, _)| name);
    let parts = [serde_json::json!([method, url, ledger::digest(body)]), serde_json::json!(headers)];
    parts.map(|part| ledger::digest(part.to_string().as_bytes())).concat()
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
        let request = request.body(Upload::stored(Bytes::copy_from_slice(&payload.body)));
        let request = request.map_err(|cause| format!("{} is not a request: {cause}", ledger::mask(&payload.url)))?;
        Ok((Endpoint::of(request.uri(), &gate.hosts)?, Self { request, buffered: None }))
    }

    pub async fn call<'a>(&mut self, gate: &'a Gate, endpoint: &'a Endpoint, reads_state: bool) -> Call<'a> {
        let mut call = endpoint.call(&gate.hosts);
        if endpoint.is_http {
            derive(&self.request, &mut call);
            call.http.iter_mut().for_each(|http| http.reads_state = reads_state);
            self.buffered = examine(gate, &mut self.request, &mut call).await;
        }
        call
    }
}
