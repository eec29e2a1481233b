//! Spends a permit: sends the request on with its credential, and streams the reply back.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONNECTION, COOKIE, EXPECT, HOST, TE, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode, Uri, Version};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use super::body::{self, Body, Buffered, Upload};
use super::request::asks_for_websocket;
use super::{Dialled, Gate, review, tunnel};
use crate::credentials::AttachError;
use crate::permit::Permit;
use crate::scrub::{Scrubber, prepare_request, scrub_body, scrub_head};
use crate::upstream::DialError;

/// Why a permitted request got no reply from its server.
pub enum Fault {
    PrivateAddress(IpAddr),
    /// Nothing was sent.
    Failed(StatusCode, String),
    /// The server may have got it.
    Unanswered(String),
}

/// A WebSocket keeps `connection` for as long as it lasts.
pub async fn forward(
    gate: &Gate,
    connection: Option<&Arc<Dialled>>,
    mut permit: Permit,
    origin: &str,
    mut request: Request<Upload>,
    buffered: Option<Buffered>,
) -> Result<Response<Body>, Fault> {
    let client_version = request.version();
    let client_upgrade = asks_for_websocket(request.headers()).then(|| hyper::upgrade::on(&mut request));
    let (mut response, scrubber) =
        send(gate, &permit, origin, request, buffered).await.inspect_err(|fault| fault.record(&mut permit))?;
    permit.status = Some(response.status().as_u16());
    *response.version_mut() = client_version;
    scrubber.iter().for_each(|scrubber| scrub_head(&mut response, scrubber));
    let mut unusable = |problem: &str| {
        let fault = Fault::Unanswered(format!("{origin} answered, but {problem}"));
        fault.record(&mut permit);
        fault
    };

    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let client = client_upgrade.filter(|_| asks_for_websocket(response.headers()));
        let client = client.ok_or_else(|| unusable("switched to a protocol that was not asked for"))?;
        let server = hyper::upgrade::on(&mut response);
        tokio::spawn(join(client, server, permit, scrubber, connection.cloned()));
        return Ok(response.map(|_| body::whole("")));
    }
    let mut response = response.map(|incoming| incoming.map_err(Into::into).boxed_unsync());
    if let Some(scrubber) = scrubber {
        response = scrub_body(response, scrubber).map_err(|problem| unusable(&problem))?;
    }
    remove_hop_by_hop(response.headers_mut());
    // It would send the client to a port or a protocol that the gate does not carry.
    response.headers_mut().remove(http::header::ALT_SVC);
    Ok(response.map(|incoming| body::Download { incoming, permit }.boxed_unsync()))
}

impl Fault {
    pub fn text(&self) -> String {
        match self {
            Self::PrivateAddress(ip) => format!("not dialled: {ip} is a private address"),
            Self::Failed(_, problem) | Self::Unanswered(problem) => problem.clone(),
        }
    }

    fn record(&self, permit: &mut Permit) {
        match self {
            Self::PrivateAddress(_) => permit.interrupted(self.text()),
            Self::Failed(_, problem) | Self::Unanswered(problem) => permit.failed(problem),
        }
    }
}

/// With a scrubber if a credential went with it.
async fn send(
    gate: &Gate,
    permit: &Permit,
    origin: &str,
    request: Request<Upload>,
    buffered: Option<Buffered>,
) -> Result<(Response<Incoming>, Option<Arc<Scrubber>>), Fault> {
    let body = buffered.as_ref().map(|buffered| &buffered.bytes);
    let mut request = outgoing(request, body, origin, permit)
        .map_err(|error| Fault::Failed(StatusCode::BAD_REQUEST, error.to_string()))?;
    let mut scrubber = None;
    if let Some(slot) = permit.credential().and_then(|name| gate.wallet.slots().get(name)) {
        prepare_request(request.headers_mut());
        scrubber =
            Some(slot.attach(permit, &mut request, body.map(AsRef::as_ref)).await.map_err(|error| match error {
                AttachError::Request(_) => Fault::Failed(StatusCode::BAD_REQUEST, error.to_string()),
                AttachError::Mint { .. } => Fault::Failed(StatusCode::BAD_GATEWAY, error.to_string()),
            })?);
    }
    match gate.upstream.send(permit, request).await {
        Ok(response) => Ok((response, scrubber)),
        Err(DialError::Private(ip)) => Err(Fault::PrivateAddress(ip)),
        Err(DialError::Exchange(cause)) => Err(Fault::Unanswered(format!("cannot reach {origin}: {cause}"))),
        Err(error) => Err(Fault::Failed(StatusCode::BAD_GATEWAY, format!("cannot reach {origin}: {error}"))),
    }
}

/// The request as the server will see it: aimed by the permit, and by nothing that the client wrote.
fn outgoing(
    request: Request<Upload>,
    buffered: Option<&Bytes>,
    origin: &str,
    permit: &Permit,
) -> Result<Request<Body>, http::Error> {
    let (mut head, mut upload) = request.into_parts();
    let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
    head.uri = Uri::try_from(format!("{origin}{target}"))?;

    let headers = &mut head.headers;
    keep_end_to_end(headers);
    if head.version == Version::HTTP_2 {
        // The server may speak only HTTP/1.1, which takes one Cookie header.
        let cookies: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
        if cookies.len() > 1 {
            headers.insert(COOKIE, HeaderValue::from_bytes(&cookies.join(&b"; "[..]))?);
        }
        headers.remove(HOST);
    } else {
        headers.insert(HOST, head.uri.authority().map_or("", http::uri::Authority::as_str).try_into()?);
        if buffered.is_none() && upload.size_hint().exact().is_none() {
            headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
    }

    if let Some(bytes) = buffered {
        headers.remove(EXPECT);
        permit.sent.add(bytes.len());
        return Ok(Request::from_parts(head, body::whole(bytes.clone())));
    }
    let mut request = Request::from_parts(head, ());
    upload.go_ahead = upload.withheld.then(|| body::go_ahead(&mut request));
    upload.sent = permit.sent.clone();
    Ok(request.map(|()| upload.boxed_unsync()))
}

/// Leaves the headers that are meant for the server.
pub fn keep_end_to_end(headers: &mut HeaderMap) {
    let websocket = asks_for_websocket(headers);
    let accepts_trailers = headers.get(TE).is_some_and(|value| value == "trailers");
    remove_hop_by_hop(headers);
    review::STATEMENT_HEADERS.iter().for_each(|name| drop(headers.remove(name)));
    if websocket {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }
    if accepts_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let listed =
        headers.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok()).flat_map(|list| list.split(','));
    let listed: Vec<HeaderName> = listed.filter_map(|name| name.trim().parse().ok()).collect();
    for name in listed.into_iter().chain([CONNECTION, TE, TRANSFER_ENCODING, UPGRADE]) {
        headers.remove(name);
    }
    for name in ["keep-alive", "proxy-connection", "proxy-authorization", "proxy-authenticate", "http2-settings"] {
        headers.remove(name);
    }
}

async fn join(
    client: OnUpgrade,
    server: OnUpgrade,
    mut permit: Permit,
    scrubber: Option<Arc<Scrubber>>,
    _connection: Option<Arc<Dialled>>,
) {
    match tokio::try_join!(client, server) {
        Ok((client, server)) => tunnel::relay(TokioIo::new(client), TokioIo::new(server), &mut permit, scrubber).await,
        Err(error) => permit.interrupted(error.to_string()),
    }
}
