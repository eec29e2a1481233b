//! Spends a permit: sends the request on with its credential, and streams the reply back.

use std::net::IpAddr;
use std::sync::Arc;

use http::header::{CONNECTION, COOKIE, HOST, TE, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode, Uri, Version};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use super::body::{self, Body, Upload};
use super::request::{Exchange, asks_for_websocket};
use super::{Dialled, tunnel};
use crate::mint::AttachError;
use crate::permit::Permit;
use crate::upstream::DialError;

/// Why a permitted request got no reply from its server.
pub enum Fault {
    PrivateAddress(IpAddr),
    Failed(StatusCode, String),
}

pub async fn forward(
    exchange: &Exchange,
    mut permit: Permit,
    origin: &str,
    mut request: Request<Upload>,
) -> Result<Response<Body>, Fault> {
    let client_version = request.version();
    let client_upgrade = asks_for_websocket(request.headers()).then(|| hyper::upgrade::on(&mut request));
    let mut response = match send(exchange, &permit, origin, request).await {
        Ok(response) => response,
        Err(fault) => {
            match &fault {
                Fault::PrivateAddress(ip) => permit.interrupted(format!("not dialled: {ip} is a private address")),
                Fault::Failed(_, problem) => permit.failed(problem),
            }
            return Err(fault);
        }
    };
    permit.status = Some(response.status().as_u16());
    *response.version_mut() = client_version;

    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let Some(client_upgrade) = client_upgrade.filter(|_| asks_for_websocket(response.headers())) else {
            let problem = format!("{origin} switched to a protocol that was not asked for");
            permit.failed(&problem);
            return Err(Fault::Failed(StatusCode::BAD_GATEWAY, problem));
        };
        tokio::spawn(join(client_upgrade, hyper::upgrade::on(&mut response), permit, Arc::clone(&exchange.dialled)));
        return Ok(response.map(|_| body::whole("")));
    }
    remove_hop_by_hop(response.headers_mut());
    // It would send the client to a port or a protocol that the gate does not carry.
    response.headers_mut().remove(http::header::ALT_SVC);
    Ok(response.map(|incoming| body::Download { incoming, permit }.boxed_unsync()))
}

async fn send(
    exchange: &Exchange,
    permit: &Permit,
    origin: &str,
    request: Request<Upload>,
) -> Result<Response<Incoming>, Fault> {
    let gate = &exchange.gate;
    let mut request =
        outgoing(request, origin, permit).map_err(|error| Fault::Failed(StatusCode::BAD_REQUEST, error.to_string()))?;
    let _buffered =
        gate.credentials.attach(permit, &mut request, &gate.judge, &gate.upstream).await.map_err(|error| {
            let status = match error {
                AttachError::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
                AttachError::Request(_) => StatusCode::BAD_REQUEST,
                AttachError::Mint { .. } => StatusCode::BAD_GATEWAY,
            };
            Fault::Failed(status, error.to_string())
        })?;
    gate.upstream.send(permit, request).await.map_err(|error| match error {
        DialError::Private(ip) => Fault::PrivateAddress(ip),
        error => Fault::Failed(StatusCode::BAD_GATEWAY, format!("cannot reach {origin}: {error}")),
    })
}

/// The request as the server will see it: aimed by the permit, and by nothing that the client wrote.
fn outgoing(request: Request<Upload>, origin: &str, permit: &Permit) -> Result<Request<Body>, http::Error> {
    let (mut head, mut upload) = request.into_parts();
    let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
    head.uri = Uri::try_from(format!("{origin}{target}"))?;

    let headers = &mut head.headers;
    let websocket = asks_for_websocket(headers);
    let accepts_trailers = headers.get(TE).is_some_and(|value| value == "trailers");
    remove_hop_by_hop(headers);
    if websocket {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }
    if accepts_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    if head.version == Version::HTTP_2 {
        // The server may speak only HTTP/1.1, which takes one Cookie header.
        let cookies: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
        if cookies.len() > 1 {
            headers.insert(COOKIE, HeaderValue::from_bytes(&cookies.join(&b"; "[..]))?);
        }
        headers.remove(HOST);
    } else {
        headers.insert(HOST, head.uri.authority().map_or("", http::uri::Authority::as_str).try_into()?);
        if upload.size_hint().exact().is_none() {
            headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
    }

    let mut request = Request::from_parts(head, ());
    upload.go_ahead = upload.withheld.then(|| body::go_ahead(&mut request));
    upload.sent = permit.sent.clone();
    Ok(request.map(|()| upload.boxed_unsync()))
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

async fn join(client: OnUpgrade, server: OnUpgrade, mut permit: Permit, _connection: Arc<Dialled>) {
    match tokio::try_join!(client, server) {
        Ok((client, server)) => tunnel::relay(TokioIo::new(client), TokioIo::new(server), &mut permit).await,
        Err(error) => permit.interrupted(error.to_string()),
    }
}
