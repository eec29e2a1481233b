//! One HTTP request: derives the call from it, asks for a permit, and forwards or refuses it.

use std::sync::Arc;

use http::header::{CONTENT_TYPE, HOST, UPGRADE};
use http::{HeaderMap, Method, Request, Response, StatusCode, Version};
use hyper::body::Incoming;
use policy::{Call, Finding, Http, RequestPath};

use super::body::{Body, Buffered, Upload, whole};
use super::forward::{self, Fault};
use super::framing::LARGEST_HEAD;
use super::reply::{self, Dialect};
use super::{Dialled, Gate};

/// Some servers take a request that has one of these for another method or path.
const OVERRIDES: [&str; 5] =
    ["x-http-method-override", "x-http-method", "x-method-override", "x-original-url", "x-rewrite-url"];

pub struct Exchange {
    pub gate: Arc<Gate>,
    pub dialled: Arc<Dialled>,
    pub tls: bool,
}

impl Exchange {
    /// `finding` is what the connection has already shown to be wrong.
    pub async fn answer(self, request: Request<Incoming>, finding: Option<Finding>) -> Response<Body> {
        // Hyper leaves out the body of a reply to HEAD only in HTTP/1.1, and clients reject one that has it.
        let head_only = request.method() == Method::HEAD && request.version() == Version::HTTP_2;
        let response = self.forward_or_refuse(Upload::wrap(request), finding).await;
        response.map(|body| if head_only { whole("") } else { body })
    }

    async fn forward_or_refuse(self, mut request: Request<Upload>, finding: Option<Finding>) -> Response<Body> {
        let mut call = self.gate.call(&self.dialled, self.tls, finding.or_else(|| self.check_names(&request)));
        derive(&request, &mut call);
        let origin = call.origin();
        // Nothing leaves, so there is nothing to permit.
        if let Some(reply) = self.gate.wallet.answer(&format!("{origin}{}", request.uri().path())) {
            return reply::json(&reply);
        }
        let buffered = self.screen(&mut request, &mut call).await.unwrap_or_else(|finding| {
            call.finding = Some(finding);
            None
        });

        let dialect = Dialect::of(request.headers());
        let permit = match self.gate.judge.authorize(&call) {
            Ok(permit) => permit,
            Err(refusal) => return dialect.refuse(&refusal, call.finding.as_ref()),
        };
        match forward::forward(&self, permit, &origin, request, buffered).await {
            Ok(response) => response,
            Err(Fault::Failed(status, problem)) => dialect.fail(status, &problem),
            // A name is resolved only after it is allowed, so its address takes the road a second time.
            Err(Fault::PrivateAddress(ip)) => {
                call.finding = Some(Finding::PrivateAddress(ip));
                match self.gate.judge.authorize(&call) {
                    Err(refusal) => dialect.refuse(&refusal, None),
                    Ok(_) => dialect.fail(StatusCode::FORBIDDEN, "the host's address is private"),
                }
            }
        }
    }

    /// What a credential's host needs checked beside the rest. Returns the body if that took reading it whole.
    async fn screen(&self, request: &mut Request<Upload>, call: &mut Call<'_>) -> Result<Option<Buffered>, Finding> {
        let slot = call.credential().and_then(|name| self.gate.wallet.slots().get(name));
        let (Some(slot), Some(http), None) = (slot, &mut call.http, &call.finding) else { return Ok(None) };
        if !slot.screen(request, http)? {
            return Ok(None);
        }
        let buffered = Buffered::read(request.body_mut()).await?;
        slot.screen_body(request.headers(), &buffered.bytes, http).await.map(|()| Some(buffered))
    }

    fn check_names(&self, request: &Request<Upload>) -> Option<Finding> {
        let malformed = |problem: &str| Some(Finding::Malformed(problem.into()));
        let headers: Vec<_> =
            request.headers().get_all(HOST).iter().map(|host| String::from_utf8_lossy(host.as_bytes())).collect();
        let target = request.uri().authority().map(http::uri::Authority::as_str);
        match (&headers[..], target) {
            ([_, _, ..], _) => malformed("it has several Host headers"),
            ([], None) if request.version() != Version::HTTP_10 => malformed("it has no Host header"),
            _ => headers.iter().map(AsRef::as_ref).chain(target).find_map(|name| self.dialled.disagrees_with(name)),
        }
    }
}

/// Adds what the request itself says to the call.
pub fn derive<B>(request: &Request<B>, call: &mut Call<'_>) {
    match read(request) {
        Ok(http) => call.http = Some(http),
        Err(problem) => drop(call.finding.get_or_insert(Finding::Malformed(problem.into()))),
    }
}

fn read<B>(request: &Request<B>) -> Result<Http, &'static str> {
    let headers = request.headers();
    if [Method::CONNECT, Method::TRACE].contains(request.method()) || request.method().as_str() == "TRACK" {
        // The one would leave inspection, and the others would echo a credential.
        return Err("CONNECT, TRACE and TRACK are not passed on");
    }
    if request.method().as_str().bytes().any(|byte| byte.is_ascii_lowercase()) {
        return Err("a method is written in capitals");
    }
    if OVERRIDES.iter().any(|name| headers.contains_key(*name)) {
        return Err("it has a header that overrides its method or path");
    }
    let target_size = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
    if target_size + headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>() > LARGEST_HEAD
    {
        return Err("its head is larger than the limit of 64 KiB");
    }
    Ok(Http {
        method: request.method().to_string(),
        path: RequestPath::parse(request.uri().path())?,
        query: request.uri().query().map(str::to_owned),
        content_type: headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).map(str::to_owned),
        upgrades: asks_for_websocket(headers),
        aws: None,
    })
}

/// Any other upgrade, such as to cleartext HTTP/2, is ignored: it would leave inspection.
pub fn asks_for_websocket(headers: &HeaderMap) -> bool {
    headers.get(UPGRADE).is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}
