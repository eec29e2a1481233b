//! Plain HTTP through a parent proxy. A socket to that proxy would lead to any host, and would need its password.
//! So the gate gets a socket to this relay, which aims every request at the one host that was permitted.

use std::convert::Infallible;

use http::header::{HOST, PROXY_AUTHORIZATION};
use http::uri::Authority;
use http::{HeaderValue, Request, Response, StatusCode, Uri};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::client::legacy::Client;
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use ipc::Connected;
use net::{Body, DialError, whole};
use tokio::net::UnixStream;

use super::connector::Connector;
use super::proxy;

pub(super) struct ProxyRelay {
    pub client: Client<Connector, Body>,
    pub proxy: Intercept,
    pub authority: Authority,
}

impl ProxyRelay {
    pub async fn serve(self, gate: UnixStream) {
        let service = service_fn(async |request| Ok::<_, Infallible>(self.send(request).await.unwrap_or_else(failure)));
        let mut server = hyper::server::conn::http1::Builder::new();
        server.preserve_header_case(true).auto_date_header(false);
        let _ = server.serve_connection(TokioIo::new(gate), service).with_upgrades().await;
    }

    async fn send(&self, mut request: Request<Incoming>) -> Result<Response<Body>, DialError> {
        let unfit = |cause: &dyn std::fmt::Display| DialError::Exchange(cause.to_string());
        if ["CONNECT", "TRACE", "TRACK"].contains(&request.method().as_str().to_uppercase().as_str()) {
            return Err(unfit(&"CONNECT and TRACE are not passed on"));
        }
        let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
        let url = Uri::builder().scheme("http").authority(self.authority.clone()).path_and_query(target).build();
        *request.uri_mut() = url.map_err(|error| unfit(&error))?;
        let headers = request.headers_mut();
        headers.insert(HOST, self.authority.as_str().parse().map_err(|error| unfit(&error))?);
        headers.remove(PROXY_AUTHORIZATION);
        headers.extend(self.proxy.basic_auth().map(|login| (PROXY_AUTHORIZATION, login.clone())));

        let gate = hyper::upgrade::on(&mut request);
        let sent = self.client.request(request.map(|body| body.map_err(Into::into).boxed_unsync())).await;
        let mut response = sent.map_err(|error| DialError::from(&error))?;
        match response.status() {
            StatusCode::PROXY_AUTHENTICATION_REQUIRED => return Err(proxy::refused(&self.proxy, response.status())),
            StatusCode::SWITCHING_PROTOCOLS => {
                let server = hyper::upgrade::on(&mut response);
                tokio::spawn(async {
                    if let Ok((gate, server)) = tokio::try_join!(gate, server) {
                        let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(gate), &mut TokioIo::new(server)).await;
                    }
                });
            }
            _ => {}
        }
        response.headers_mut().remove(Connected::RELAY_FAILED);
        Ok(response.map(|body| body.map_err(Into::into).boxed_unsync()))
    }
}

fn failure(error: DialError) -> Response<Body> {
    let mut response = Response::new(whole(""));
    // In a header, since the reply to HEAD has no body.
    let value = HeaderValue::from_bytes(serde_json::json!(error).to_string().as_bytes());
    *response.status_mut() = StatusCode::BAD_GATEWAY;
    response
        .headers_mut()
        .extend(value.ok().map(|value| (http::HeaderName::from_static(Connected::RELAY_FAILED), value)));
    response
}
