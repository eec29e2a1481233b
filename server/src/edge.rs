//! What every request passes before its handler, and every reply after it: login, rate, size, forgery, headers, log.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use bytes::Bytes;
use http::header::{self, HeaderValue};
use http::request::Parts;
use http::{Method, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Body as _;
use serde_json::json;

use crate::access::{self, Caller};
use crate::app::App;
use crate::fault::{Fault, Result};
use crate::observe::log;
use crate::pages::frame;

const BODY_TIMEOUT: Duration = Duration::from_secs(30);

const HEADERS: [(header::HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; form-action 'self'; \
         base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Door {
    Open,
    OpenPage,
    /// A bearer token. To read, a browser's login will do too.
    Api,
    /// A browser's login.
    Page,
}

#[derive(Clone, Copy)]
pub struct Entrance {
    pub door: Door,
    pub path: &'static str,
    pub largest_body: usize,
}

pub async fn admit(State((app, entrance)): State<(Arc<App>, Entrance)>, request: Request, next: Next) -> Response {
    let ((head, body), started) = (request.into_parts(), Instant::now());
    let (method, uri, request_id) = (head.method.clone(), head.uri.clone(), head.headers.get("x-request-id").cloned());
    let (address, caller) = (client_address(&app, &head), identify(&app, entrance.door, &head).await);
    let known = caller.clone().ok().flatten();
    let mut response = match check(&app, entrance, caller, &address, head, body).await {
        Ok(request) => next.run(request).await,
        Err(fault) => fault.into_response(),
    };

    // Axum's own refusal of a query or a form.
    if response.status().is_client_error() && response.extensions().get::<Fault>().is_none() {
        let (status, said) = (response.status(), read(response.into_body(), entrance.largest_body).await);
        response =
            Fault::new(status, format!("{:.500}", String::from_utf8_lossy(&said.unwrap_or_default()))).into_response();
    }
    let fault = response.extensions_mut().remove::<Fault>();
    match (entrance.door, &fault) {
        (Door::Page, Some(fault)) if fault.status == StatusCode::UNAUTHORIZED && method == Method::GET => {
            let next = form_urlencoded::byte_serialize(uri.to_string().as_bytes()).collect::<String>();
            response = Redirect::to(&format!("/login?next={next}")).into_response();
        }
        (Door::Page | Door::OpenPage, Some(fault)) => response = frame::of_fault(known.as_deref(), fault),
        _ => {}
    }
    let (status, headers) = (response.status(), response.headers_mut());
    headers.extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    headers.extend(request_id.map(|id| (header::HeaderName::from_static("x-request-id"), id)));
    match status {
        StatusCode::UNAUTHORIZED => headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")),
        StatusCode::TOO_MANY_REQUESTS => headers.insert(header::RETRY_AFTER, HeaderValue::from(1)),
        _ => None,
    };

    let route = || ("route", entrance.path.to_owned());
    app.metrics
        .requests
        .get_or_create(&[("method", method.to_string()), route(), ("status", status.as_str().into())])
        .inc();
    app.metrics.seconds.get_or_create(&[route()]).observe(started.elapsed().as_secs_f64());
    // A flood is counted, and not logged. A query may hold a login's code.
    if status != StatusCode::TOO_MANY_REQUESTS && (entrance.door != Door::Open || !status.is_success()) {
        let fields = json!({
            "method": method.as_str(), "path": uri.path(), "status": status.as_u16(), "ms": started.elapsed().as_millis(),
            "address": address, "caller": known.as_ref().map(|caller| &caller.name), "error": fault.map(|fault| fault.in_full()),
        });
        log("request", fields);
    }
    response
}

async fn identify(app: &App, door: Door, head: &Parts) -> Result<Option<Arc<Caller>>> {
    let bearer = head.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let caller = match (door, bearer, access::cookie(app, &head.headers, access::LOGIN_COOKIE)) {
        (Door::Open | Door::OpenPage, ..) => return Ok(None),
        (Door::Api, Some((scheme, token)), _) if scheme.eq_ignore_ascii_case("bearer") => {
            Caller::by_token(app, token.trim()).await
        }
        (_, _, Some(secret)) if door == Door::Page || head.method == Method::GET => {
            Caller::by_cookie(app, secret).await
        }
        _ => Err(Fault::stranger(format!(
            "this needs a login\nRun `stockade login {}`, or send a workload's identity token.",
            app.url
        ))),
    };
    Ok(Some(Arc::new(caller?)))
}

/// No body is read for a stranger, or past the rate.
async fn check(
    app: &App,
    entrance: Entrance,
    caller: Result<Option<Arc<Caller>>>,
    address: &str,
    mut head: Parts,
    body: Body,
) -> Result<Request> {
    let known = caller.as_ref().ok().and_then(Option::as_ref);
    app.rates.count(known.map_or(address, |caller| &caller.id), app.config.requests_per_second())?;
    let caller = caller?;
    let body = read(body, entrance.largest_body).await?;
    if matches!(entrance.door, Door::Page | Door::OpenPage) && head.method == Method::POST {
        let is_foreign = head.headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin");
        let sent = form_urlencoded::parse(&body)
            .find(|(name, _)| name == "csrf")
            .map(|(_, value)| ledger::digest(value.as_bytes()));
        if is_foreign
            || caller.as_ref().is_some_and(|caller| sent != Some(ledger::digest(caller.form_token().as_bytes())))
        {
            return Err(Fault::forbidden("this form did not come from your own page here\nOpen the page again."));
        }
    }
    if let Some(caller) = caller {
        head.extensions.insert(caller);
    }
    Ok(Request::from_parts(head, body.into()))
}

async fn read(body: Body, limit: usize) -> Result<Bytes> {
    let too_large = || {
        Fault::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is past the limit of {} KiB\nSend less at once.", limit >> 10),
        )
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, limit).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(cause)) if cause.is::<LengthLimitError>() => Err(too_large()),
        _ => Err(Fault::new(StatusCode::REQUEST_TIMEOUT, "the body did not come whole in 30 seconds\nSend it again.")),
    }
}

fn client_address(app: &App, head: &Parts) -> String {
    let forwarded = head.headers.get_all("x-forwarded-for").iter().next_back().filter(|_| app.config.behind_proxy);
    let forwarded = forwarded.and_then(|list| list.to_str().ok()?.rsplit(',').next()?.trim().parse().ok());
    forwarded.or(head.extensions.get().map(SocketAddr::ip)).map(|address| address.to_string()).unwrap_or_default()
}
