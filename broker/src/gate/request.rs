//! One HTTP request: derives the call from it, asks for a permit, and forwards or refuses it.

use std::sync::Arc;

use http::header::{CONTENT_ENCODING, CONTENT_TYPE, HOST, UPGRADE};
use http::{HeaderMap, Method, Request, Response, StatusCode, Version};
use hyper::body::Incoming;
use policy::{Call, Decision, Fields, Finding, Http, RequestPath, SizeLimit, mcp};

use super::body::{Body, Buffered, Limit, Upload, whole};
use super::forward::{self, Fault};
use super::framing::MAX_HEAD;
use super::mcp::Opening;
use super::reply::{self, Dialect};
use super::{Dialled, Gate, operations, push, review};
use crate::MAX_BUFFERED_BODY;
use crate::credentials::is_form;
use crate::permit::{Refusal, Ruled};

const SCREENED: Limit = Limit { bytes: MAX_BUFFERED_BODY, advice: SizeLimit::ScreenedBody };
const TESTED: Limit = Limit { bytes: 1 << 20, advice: SizeLimit::RuleBody };

/// Some servers take a request that has one of these for another method or path.
const OVERRIDES: [&str; 5] =
    ["x-http-method-override", "x-http-method", "x-method-override", "x-original-url", "x-rewrite-url"];

pub type Forwarded = Result<Result<Response<Body>, Fault>, Refusal>;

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
        if call.host.as_str() == review::OWN_HOST && call.finding.is_none() {
            return Box::pin(review::answer_inside(&self.gate, &call, request)).await;
        }
        let buffered = examine(&self.gate, &mut request, &mut call).await;
        let stream = self.gate.mcp.stream_for(&call, request.uri());
        let dialect = Dialect::of(request.headers(), &call, buffered.as_ref(), stream);

        let forwarded = match call.is_push() {
            true => Box::pin(push::over_http(&self, &mut call, request, buffered)).await,
            false => self.spend(&mut call, request, buffered).await,
        };
        if let Ok(Ok(response)) = &forwarded {
            policy::git::record_redirect(&call, response, &self.gate.bounds);
        }
        match forwarded {
            Ok(Ok(response)) => response,
            Ok(Err(Fault::Failed(status, problem))) => dialect.fail(status, &problem),
            Ok(Err(Fault::Unanswered(problem))) => dialect.fail(StatusCode::BAD_GATEWAY, &problem),
            // A name is resolved only after it is allowed, so its address takes the road a second time.
            Ok(Err(Fault::PrivateAddress(ip))) => {
                call.finding = Some(Finding::PrivateAddress(ip));
                dialect.refuse(&self.gate.judge.turn_away(&call), None)
            }
            Err(refusal) => dialect.refuse(&refusal, call.finding.as_ref()),
        }
    }

    pub async fn spend(
        &self,
        call: &mut Call<'_>,
        mut request: Request<Upload>,
        buffered: Option<Buffered>,
    ) -> Forwarded {
        let permit = match self.gate.judge.authorize(call).await? {
            Ruled::Permitted(permit) => permit,
            Ruled::NeedsReview(decision) => return Box::pin(self.review(call, decision, request, buffered)).await,
        };
        let made = operations::add_proof(request.headers_mut(), &call.operations);
        let opening = Opening::of(call, &mut request);
        let forwarded =
            forward::forward(&self.gate, Some(&self.dialled), permit, &call.origin(), request, buffered).await;
        let forwarded = match opening {
            Some(opening) => forwarded.map(|response| opening.follow(&self.gate, response)),
            None => forwarded,
        };
        Ok(match (forwarded, made) {
            (Ok(response), Some(resource)) => operations::note_made(&self.gate, resource, response).await,
            (forwarded, _) => forwarded,
        })
    }

    async fn review(
        &self,
        call: &mut Call<'_>,
        decision: Decision,
        mut request: Request<Upload>,
        buffered: Option<Buffered>,
    ) -> Forwarded {
        let asked = review::Asked::read(&mut request, buffered, &call.origin()).await;
        let asked = asked.map_err(|finding| self.turn_away(call, finding))?;
        let (client, _) = request.into_parts();
        if let Some(operation) = call.operations.iter().find(|operation| operation.protocol == "mcp")
            && let Ok(message) = mcp::Message::parse(&asked.payload.body)
            && client.method == Method::POST
        {
            return review::call_tool(self, call, decision, asked, client, (operation, message)).await;
        }
        let approved = review::seek(&self.gate, &self.dialled, call, decision, asked).await?;
        Ok(approved.send_for(client, Arc::clone(&self.dialled)).await)
    }

    pub fn turn_away(&self, call: &mut Call<'_>, finding: Finding) -> Refusal {
        call.finding = Some(finding);
        self.gate.judge.turn_away(call)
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

/// Adds to the call what a credential's host needs checked, its operations unless it has them, and the body if a rule
/// tests that. Returns the body if this took reading it whole.
pub async fn examine(gate: &Gate, request: &mut Request<Upload>, call: &mut Call<'_>) -> Option<Buffered> {
    let mut buffered = None;
    let examined = async {
        screen(gate, request, call, &mut buffered).await?;
        if call.operations.is_empty() {
            call.operations = operations::derive(gate, request, call, &mut buffered).await?;
        }
        read_for_rules(gate, request, call, &mut buffered).await
    };
    call.finding = examined.await.err();
    buffered
}

pub async fn screen(
    gate: &Gate,
    request: &mut Request<Upload>,
    call: &Call<'_>,
    buffered: &mut Option<Buffered>,
) -> Result<(), Finding> {
    call.finding.clone().map_or(Ok(()), Err)?;
    let Some(slot) = gate.slot(call) else { return Ok(()) };
    let routed: Vec<_> = call.route_and_state().iter().flat_map(|(route, _)| route.query.keys().cloned()).collect();
    if slot.screen(request, &routed)? {
        let body = buffered.insert(Buffered::read(request.body_mut(), SCREENED).await?);
        slot.screen_body(request.headers(), &body.bytes).await?;
    }
    Ok(())
}

pub async fn read_for_rules(
    gate: &Gate,
    request: &mut Request<Upload>,
    call: &mut Call<'_>,
    buffered: &mut Option<Buffered>,
) -> Result<(), Finding> {
    if !gate.judge.needs_body(call) {
        return Ok(());
    }
    let body = match buffered {
        Some(body) if body.bytes.len() > TESTED.bytes => return Err(Finding::TooLarge(TESTED.advice)),
        Some(body) => body,
        None => buffered.insert(Buffered::read(request.body_mut(), TESTED).await?),
    };
    let fields = fields_of(request, &body.bytes)?;
    call.http.iter_mut().for_each(|http| http.body = Some(fields.clone()));
    Ok(())
}

pub fn fields_of<B>(request: &Request<B>, body: &[u8]) -> Result<Fields, Finding> {
    if request.headers().get_all(CONTENT_ENCODING).iter().any(|coding| coding != "identity") {
        return Err(Finding::Malformed("a rule reads its body, so send that uncompressed".into()));
    }
    Fields::of_body(body, is_form(request)).map_err(|error| Finding::Malformed(error.to_string()))
}

/// Adds what the request itself says to the call.
pub fn derive<B>(request: &Request<B>, call: &mut Call<'_>) {
    match read(request) {
        Ok(http) => call.http = Some(http),
        Err(problem) => drop(call.finding.get_or_insert(Finding::Malformed(problem.to_string()))),
    }
}

fn read<B>(request: &Request<B>) -> Result<Http, crate::BoxError> {
    let headers = request.headers();
    if [Method::CONNECT, Method::TRACE].contains(request.method()) || request.method().as_str() == "TRACK" {
        // The one would leave inspection, and the others would echo a credential.
        return Err("CONNECT, TRACE and TRACK are not passed on".into());
    }
    if request.method().as_str().bytes().any(|byte| byte.is_ascii_lowercase()) {
        return Err("a method is written in capitals".into());
    }
    if OVERRIDES.iter().any(|name| headers.contains_key(*name)) {
        return Err("it has a header that overrides its method or path".into());
    }
    let target_size = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
    if target_size + headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>() > MAX_HEAD {
        return Err("its head is larger than the limit of 64 KiB".into());
    }
    Ok(Http {
        method: request.method().to_string(),
        path: RequestPath::parse(request.uri().path())?,
        query: request.uri().query().map(str::to_owned),
        content_type: headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).map(str::to_owned),
        upgrades: asks_for_websocket(headers),
        body: None,
        reads_state: false,
    })
}

/// Any other upgrade, such as to cleartext HTTP/2, is ignored: it would leave inspection.
pub fn asks_for_websocket(headers: &HeaderMap) -> bool {
    headers.get(UPGRADE).is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}
