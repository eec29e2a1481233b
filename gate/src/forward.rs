//! Spends a permit: sends the request on with its credential, and streams the reply back.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, COOKIE, EXPECT, HOST, TRANSFER_ENCODING};
use http::{HeaderValue, Request, Response, StatusCode, Uri, Version};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use net::scrub::Scrubber;
use net::{Body, DialError, whole};
use policy::OverBudget;

use crate::Gate;
use crate::body::{self, RequestBody, ResponseBody};
use crate::connection::Connection;
use crate::credentials::AttachError;
use crate::permit::{Permitted, Ticket};
use crate::request::{HttpRequest, asks_for_websocket, keep_end_to_end, remove_hop_by_hop};
use crate::scrub::{prepare_request, scrub_body, scrub_head};
use crate::splice;
use crate::usage::UsageReader;

/// Why a permitted request got no reply from its server.
#[derive(Debug, thiserror::Error)]
pub enum ForwardError {
    #[error("not dialled: {0} is a private address")]
    PrivateAddress(IpAddr),
    #[error("not sent whole: {0}")]
    OverBudget(OverBudget),
    /// With the status that the client gets.
    #[error("{1}")]
    Unsent(StatusCode, String),
    /// The server may have got it.
    #[error("{0}")]
    Unanswered(String),
}

/// A WebSocket keeps `connection` for as long as it lasts.
pub async fn forward(
    gate: &Gate,
    connection: Option<&Arc<Connection>>,
    permitted: Permitted<HttpRequest>,
) -> Result<Response<Body>, ForwardError> {
    let (mut request, mut ticket) = permitted.into_parts();
    let client_version = request.inner.version();
    let client_upgrade = asks_for_websocket(request.inner.headers()).then(|| hyper::upgrade::on(&mut request.inner));
    let is_gits = request.inner.uri().path().ends_with("/info/refs");
    let may_use_tokens =
        request.inner.method() == http::Method::POST && (ticket.has_token_budget || ticket.credential.is_some());
    let (mut response, scrubber) = send(gate, &ticket, request).await.inspect_err(|error| error.record(&mut ticket))?;
    ticket.status = Some(response.status().as_u16());
    if response.status() == StatusCode::UNAUTHORIZED
        && let Some(advice) = gate.credentials.on_unauthorized(&ticket, is_gits)
    {
        gate.supervisor.report(&advice);
    }
    *response.version_mut() = client_version;
    if let Some(scrubber) = &scrubber {
        scrub_head(&mut response, scrubber);
    }
    let mut unusable = |problem: &str| {
        let fault = ForwardError::Unanswered(format!("{} answered, but {problem}", ticket.origin));
        fault.record(&mut ticket);
        fault
    };

    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let client = client_upgrade.filter(|_| asks_for_websocket(response.headers()));
        let client = client.ok_or_else(|| unusable("switched to a protocol that was not asked for"))?;
        let server = hyper::upgrade::on(&mut response);
        tokio::spawn(join(client, server, ticket, scrubber, connection.cloned()));
        return Ok(response.map(|_| whole("")));
    }
    let mut response = response.map(|incoming| incoming.map_err(Into::into).boxed_unsync());
    if let Some(scrubber) = scrubber {
        response = scrub_body(response, scrubber).map_err(|problem| unusable(&problem.to_string()))?;
    }
    ticket.usage = UsageReader::of(response.status(), response.headers()).filter(|_| may_use_tokens);
    ticket.is_whole = response.body().is_end_stream();
    remove_hop_by_hop(response.headers_mut());
    // It would send the client to a port or a protocol that the gate does not carry.
    response.headers_mut().remove(http::header::ALT_SVC);
    Ok(response.map(|incoming| ResponseBody { incoming, ticket }.boxed_unsync()))
}

impl ForwardError {
    fn record(&self, ticket: &mut Ticket) {
        match self {
            Self::PrivateAddress(_) | Self::OverBudget(_) => ticket.interrupted(self.to_string()),
            Self::Unsent(_, problem) | Self::Unanswered(problem) => ticket.failed(problem),
        }
    }
}

/// With a scrubber if a credential went with it.
async fn send(
    gate: &Gate,
    ticket: &Ticket,
    HttpRequest { inner: request, buffered }: HttpRequest,
) -> Result<(Response<Incoming>, Option<Arc<Scrubber>>), ForwardError> {
    let unsent = |status, error: &dyn std::fmt::Display| ForwardError::Unsent(status, error.to_string());
    let body = buffered.as_ref().map(|buffered| &buffered.bytes);
    let length = body.map_or_else(|| request.body().size_hint().lower(), |bytes| bytes.len() as u64);
    ticket.sent.reserve(length).map_err(ForwardError::OverBudget)?;
    let mut request = outgoing(request, body, ticket).map_err(|error| unsent(StatusCode::BAD_REQUEST, &error))?;
    if ticket.credential.is_some() {
        prepare_request(request.headers_mut());
    } else if ticket.has_token_budget {
        // The count must be readable, and only a reply to a credential is decoded here.
        request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    }
    let attached = gate.credentials.attach(&gate.supervisor, ticket, &mut request, body.map(AsRef::as_ref)).await;
    let scrubber = attached.map_err(|error| match error {
        AttachError::Mint { .. } => unsent(StatusCode::BAD_GATEWAY, &error),
        AttachError::WrongPlace(_) | AttachError::Request(_) => unsent(StatusCode::BAD_REQUEST, &error),
    })?;
    let origin = &ticket.origin;
    match gate.upstream.send(ticket, request).await {
        Ok(response) => Ok((response, scrubber)),
        Err(_) if let Some(budget) = ticket.sent.refusal() => Err(ForwardError::OverBudget(budget)),
        Err(DialError::Private(ip)) => Err(ForwardError::PrivateAddress(ip)),
        Err(DialError::Exchange(cause)) => Err(ForwardError::Unanswered(format!("cannot reach {origin}: {cause}"))),
        Err(error) => Err(unsent(StatusCode::BAD_GATEWAY, &format!("cannot reach {origin}: {error}"))),
    }
}

/// The request as the server will see it: aimed by the permit, and by nothing that the client wrote.
fn outgoing(
    request: Request<RequestBody>,
    buffered: Option<&Bytes>,
    ticket: &Ticket,
) -> Result<Request<Body>, http::Error> {
    let (mut head, mut upload) = request.into_parts();
    let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
    head.uri = Uri::try_from(format!("{}{target}", ticket.origin))?;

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
        ticket.sent.add(bytes.len());
        return Ok(Request::from_parts(head, whole(bytes.clone())));
    }
    let mut request = Request::from_parts(head, ());
    upload.go_ahead = upload.withheld.then(|| body::go_ahead(&mut request));
    upload.sent = ticket.sent.clone();
    Ok(request.map(|()| upload.boxed_unsync()))
}

async fn join(
    client: OnUpgrade,
    server: OnUpgrade,
    mut ticket: Ticket,
    scrubber: Option<Arc<Scrubber>>,
    _connection: Option<Arc<Connection>>,
) {
    match tokio::try_join!(client, server) {
        Ok((client, server)) => {
            splice::both_ways(TokioIo::new(client), TokioIo::new(server), &mut ticket, scrubber).await
        }
        Err(error) => ticket.interrupted(error.to_string()),
    }
}
