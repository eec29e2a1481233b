//! MCP's two transports over HTTP.
//!
//! In the newer one, a POST's reply answers it. In the older one, HTTP+SSE, the client opens a stream of events whose
//! first names a URL to POST to, and every answer comes on that stream. The gate's own answers must come there too.

mod approval;
mod events;
mod listeners;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH};
use http::{Method, Request, Response, StatusCode, Uri};
use http_body_util::BodyExt;
use net::{Body, lock};
use policy::mcp::{Announced, MAX_MESSAGE, OWN_ID, is_endpoint};
use policy::{Call, Verdict};
use profiles::{Mcp, Protocol};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

pub use self::approval::{ApprovedTool, InputRequests, changed_definition};
pub use self::listeners::ReplyListeners;
use crate::body::ReadError;
use crate::lookup::{LookupError, OwnRead, within_timeout};
use crate::{Gate, permit};

pub const SESSION_ID: &str = "mcp-session-id";

const MAX_QUEUED_EVENTS: usize = 256;
const MAX_SESSION_URLS: usize = 1024;

/// What servers have shown of their endpoints in this session, by URL.
#[derive(Default)]
pub struct Endpoints {
    streams: Mutex<HashMap<String, Weak<EventStream>>>,
    /// Each has opened an MCP session.
    session_urls: Mutex<HashSet<String>>,
}

/// An open stream of the older transport.
pub struct EventStream {
    /// It is the same for the client's next session, as the URL for messages is not.
    pub url: String,
    is_proven: bool,
    to_client: mpsc::Sender<Bytes>,
    pub listeners: ReplyListeners,
}

#[derive(Debug, thiserror::Error)]
pub enum ListingError {
    #[error(transparent)]
    Lookup(#[from] LookupError),
    #[error(transparent)]
    Request(#[from] serde_json::Error),
    #[error(transparent)]
    Reply(#[from] ReadError),
    #[error("its stream of events ended")]
    StreamEnded,
    #[error("its reply is past the limit of 16 MiB")]
    TooLarge,
}

impl EventStream {
    /// False if the client has gone, or has stopped reading.
    pub fn send(&self, message: &Value) -> bool {
        self.to_client.try_send(format!("event: message\ndata: {message}\n\n").into()).is_ok()
    }
}

fn settings<'a>(call: &Call<'a>) -> Option<&'a Mcp> {
    call.grant.filter(|(_, host)| host.protocol == Some(Protocol::Mcp)).map(|(_, host)| &host.mcp)
}

/// `None` unless its host speaks MCP.
fn url_of(call: &Call<'_>, target: &Uri) -> Option<String> {
    settings(call).and(target.path_and_query()).map(|target| call.origin() + target.as_str())
}

fn without_query(url: &str) -> &str {
    url.split_once('?').map_or(url, |(start, _)| start)
}

impl Endpoints {
    /// The stream that answers a message to this target.
    pub fn stream_for(&self, call: &Call<'_>, target: &Uri) -> Option<Arc<EventStream>> {
        let url = url_of(call, target)?;
        lock(&self.streams).get(&url)?.upgrade()
    }

    pub fn announced(&self, call: &Call<'_>, target: &Uri) -> Option<Announced> {
        if let Some(stream) = self.stream_for(call, target) {
            return Some(Announced { server: without_query(&stream.url).into(), is_proven: stream.is_proven });
        }
        let url = url_of(call, target).filter(|url| lock(&self.session_urls).contains(url))?;
        Some(Announced { server: without_query(&url).into(), is_proven: true })
    }
}

/// A permitted request whose reply may show an endpoint.
pub struct Opening {
    url: String,
    is_get: bool,
    is_endpoint: bool,
}

impl Opening {
    pub fn of<B>(call: &Call<'_>, request: &mut Request<B>) -> Option<Self> {
        let url = url_of(call, request.uri()).filter(|_| !request.headers().contains_key(SESSION_ID))?;
        let is_get = request.method() == Method::GET;
        let accepted = request.headers().get(ACCEPT).and_then(|types| types.to_str().ok());
        if is_get && accepted.is_some_and(|types| types.contains("text/event-stream")) {
            request.headers_mut().remove(ACCEPT_ENCODING);
        }
        let initializes =
            call.operations.iter().any(|operation| operation.protocol == "mcp" && operation.name == "initialize");
        let is_endpoint = is_endpoint(call.http.as_ref()?, settings(call)?);
        (is_get || (initializes && !is_endpoint)).then_some(Self { url, is_get, is_endpoint })
    }

    pub fn follow(self, gate: &Arc<Gate>, mut response: Response<Body>) -> Response<Body> {
        let headers = response.headers();
        if response.status() != StatusCode::OK {
            return response;
        }
        if !self.is_get {
            let mut urls = lock(&gate.mcp.session_urls);
            if headers.contains_key(SESSION_ID) && urls.len() < MAX_SESSION_URLS {
                urls.insert(self.url);
            }
            return response;
        }
        if !events::is_event_stream(headers) || headers.contains_key(CONTENT_ENCODING) {
            return response;
        }
        response.headers_mut().remove(CONTENT_LENGTH);
        let (to_client, own_events) = mpsc::channel(MAX_QUEUED_EVENTS);
        let stream =
            EventStream { url: self.url, is_proven: self.is_endpoint, to_client, listeners: Default::default() };
        let stream = Arc::new(stream);
        let gate = Arc::clone(gate);
        let mut is_named = false;
        events::tap(response, Some(own_events), move |event| {
            if event.name == "endpoint" && !std::mem::replace(&mut is_named, true) {
                let mut streams = lock(&gate.mcp.streams);
                streams.retain(|_, stream| stream.strong_count() > 0);
                streams.extend(resolve(&stream.url, event.data.trim()).map(|url| (url, Arc::downgrade(&stream))));
            }
            !is_named || event.reply().is_none_or(|reply| stream.listeners.hear(&reply))
        })
    }
}

/// `None` if it is on another host.
fn resolve(base: &str, reference: &str) -> Option<String> {
    let base: Uri = base.parse().ok()?;
    let origin = format!("{}://{}", base.scheme()?, base.authority()?);
    let target = match reference.parse::<Uri>().ok().filter(|url| url.scheme().is_some()) {
        Some(url) => url.path_and_query().filter(|_| url.host() == base.host())?.to_string(),
        None if reference.starts_with('/') => reference.into(),
        None if reference.starts_with('?') => format!("{}{reference}", base.path()),
        None => format!("{}/{}", base.path().rsplit_once('/')?.0, reference.trim_start_matches("./")),
    };
    Some(origin + &target)
}

/// Shows `listener` each JSON-RPC reply in the response, before the client gets it.
pub fn on_replies(
    response: Response<Body>,
    mut listener: impl FnMut(Value) + Send + Unpin + 'static,
) -> Response<Body> {
    events::tap(response, None, move |event| {
        if let Some(reply) = event.reply() {
            listener(reply);
        }
        true
    })
}

/// Sends the gate's own request for tools to where `call` goes. Returns the server's reply to it.
pub async fn list_tools(
    gate: &Gate,
    call: &Call<'_>,
    target: &Uri,
    mut reading: OwnRead<'_>,
) -> Result<Value, ListingError> {
    let stream = gate.mcp.stream_for(call, target);
    let is_mcp_alone = call.http.as_ref().zip(settings(call)).is_some_and(|(http, mcp)| is_endpoint(http, mcp))
        || gate.mcp.announced(call, target).is_some_and(|announced| announced.is_proven);
    // To another API the listing would be a write, so it goes only where the session may write.
    if !is_mcp_alone && permit::check(gate, call, false).await.verdict != Verdict::Allow {
        return Ok(Value::Null);
    }
    // A server keeps one request for each id in a session, and the client's parallel calls each need a listing.
    let id = Value::from(format!("{OWN_ID}{:032x}", fastrand::u128(..)));
    let mut request: Value = serde_json::from_slice(&reading.body)?;
    request["id"] = id.clone();
    reading.body = request.to_string().into();
    match stream {
        Some(stream) => {
            let listed = within_timeout(reply_on_stream(gate, reading, &id, &stream)).await;
            stream.listeners.forget(&id);
            listed
        }
        None => within_timeout(reply_in_response(gate, reading, id)).await,
    }
}

async fn reply_on_stream(
    gate: &Gate,
    reading: OwnRead<'_>,
    id: &Value,
    stream: &EventStream,
) -> Result<Value, ListingError> {
    let (sender, reply) = oneshot::channel();
    stream.listeners.on_reply(id, move |reply| drop(sender.send(reply.clone())));
    let (head, _) = reading.send(gate).await?;
    if !head.status.is_success() {
        return Err(LookupError::Status { subject: "it".into(), status: head.status }.into());
    }
    reply.await.map_err(|_| ListingError::StreamEnded)
}

/// It does not wait for the end of a stream, which a server may keep open.
async fn reply_in_response(gate: &Gate, reading: OwnRead<'_>, id: Value) -> Result<Value, ListingError> {
    let response = reading.open(gate).await?;
    // The client's own call will show it why, such as that it must log in.
    if !response.status().is_success() {
        return Ok(Value::Null);
    }
    let (sender, mut replies) = mpsc::channel(1);
    let keep = move |reply: Value| {
        if reply["id"] == id {
            let _ = sender.try_send(reply);
        }
    };
    let (mut body, mut length) = (on_replies(response, keep).into_body(), 0);
    while let Some(frame) = body.frame().await {
        length += frame.map_err(ReadError)?.data_ref().map_or(0, Bytes::len);
        if length > MAX_MESSAGE {
            return Err(ListingError::TooLarge);
        }
        if let Ok(reply) = replies.try_recv() {
            return Ok(reply);
        }
    }
    Ok(Value::Null)
}

#[cfg(test)]
mod tests {
    use super::resolve;

    #[test]
    fn an_endpoint_is_resolved_against_its_stream_and_stays_on_its_host() {
        for (reference, expected) in [
            ("/messages/?id=1", Some("/messages/?id=1")),
            ("?id=1", Some("/v1/sse?id=1")),
            ("message?id=1", Some("/v1/message?id=1")),
            ("https://a.test:443/m?id=1", Some("/m?id=1")),
            ("https://b.test/m", None),
        ] {
            let expected = expected.map(|target| format!("https://a.test{target}"));
            assert_eq!(resolve("https://a.test/v1/sse?key=k", reference), expected);
        }
    }
}
