//! Works out what an HTTP request does. `policy` knows the services, and this fetches whatever it asks for: the body,
//! or a read of the server. Afterwards it learns from the reply what the session has made.

use http::header::{IF_MATCH, IF_NONE_MATCH};
use http::{HeaderMap, HeaderValue, Response, StatusCode, Uri};
use ipc::{AuthScheme, GateRequest};
use net::{Body, whole};
use policy::{Call, Finding, Lookup, LookupReply, Operation, PostAction, RequiredInput, SizeLimit, Subject};
use profiles::Access;

use crate::body::{BodyLimit, read_whole};
use crate::forward::ForwardError;
use crate::lookup::{OwnRead, etag_in};
use crate::reply::respond;
use crate::request::{HttpRequest, lasting_headers, malformed};
use crate::{Gate, MAX_BUFFERED_BODY, mcp};

/// One request to S3 can delete a thousand objects.
const MAX_LOOKUPS: usize = 1024;
const MAX_LOOKUP_BYTES: usize = 32 << 20;
const READ: BodyLimit = BodyLimit { bytes: MAX_BUFFERED_BODY, advice: SizeLimit::ProtocolBody };

/// Why a call's operations were not derived.
enum Halt {
    Finding(Finding),
    /// The server's own reply to a dry run.
    Rejection(StatusCode, Vec<u8>),
}

impl From<Finding> for Halt {
    fn from(finding: Finding) -> Self {
        Self::Finding(finding)
    }
}

/// Completes a call whose head has been derived: its findings, its operations unless it has them, and its body's fields
/// if a rule tests those. Returns the reply for its client, if the server has already said that it would refuse it.
pub async fn inspect(
    gate: &Gate,
    request: &mut HttpRequest,
    call: &mut Call<'_>,
    is_for_review: bool,
) -> Option<Response<Body>> {
    let inspected = async {
        request.screen(gate, call).await?;
        if call.operations.is_empty() {
            call.operations = operations(gate, request, call, is_for_review).await?;
        }
        Ok(request.read_for_rules(gate, call).await?)
    };
    let (finding, reply) = match inspected.await {
        Ok(()) => (None, None),
        Err(Halt::Finding(finding)) => (Some(finding), None),
        Err(Halt::Rejection(status, body)) => {
            (Some(malformed("the server refuses a dry run of it")), Some(respond(status, "application/json", body)))
        }
    };
    call.finding = finding;
    reply
}

async fn operations(
    gate: &Gate,
    request: &mut HttpRequest,
    call: &Call<'_>,
    is_for_review: bool,
) -> Result<Vec<Operation>, Halt> {
    let Some(http) = &call.http else { return Ok(Vec::new()) };
    let has_aws_credential = gate.credentials.of(call).is_some_and(|info| matches!(info.kind, AuthScheme::Aws { .. }));
    let announced = gate.mcp.announced(call, request.inner.uri());
    let mut answers: Vec<(Lookup, LookupReply)> = Vec::new();
    let (mut registered, mut start) = (None, None);
    loop {
        let derived = Subject {
            call,
            http,
            headers: request.inner.headers(),
            body: request.buffered.as_ref().map(|buffered| &buffered.bytes[..]),
            body_start: start.as_deref(),
            answers: &answers,
            is_for_review,
            bounds: &gate.bounds,
            memory: &*gate.memory,
            has_aws_credential,
            announced: announced.as_ref(),
            registered_tools: registered.as_ref(),
        }
        .operations();
        match derived {
            Ok(operations) => return Ok(operations),
            Err(RequiredInput::Refusal(finding)) => return Err(finding.into()),
            Err(RequiredInput::Rejection { status, body }) => {
                return Err(Halt::Rejection(StatusCode::from_u16(status).map_err(malformed)?, body));
            }
            Err(RequiredInput::BodyStart) => start = Some(request.inner.body_mut().peek().await?),
            Err(RequiredInput::Body) => drop(request.body(READ).await?),
            Err(RequiredInput::RegisteredTools { server, tools }) => {
                registered =
                    Some(gate.supervisor.ask(&GateRequest::RegisterTools { server, tools }).await.map_err(malformed)?);
            }
            Err(RequiredInput::LookupReply(lookup)) => {
                let bytes: usize = answers.iter().map(|(_, answer)| answer.body.len()).sum();
                if answers.len() >= MAX_LOOKUPS || bytes > MAX_LOOKUP_BYTES {
                    return Err(Finding::TooLarge(SizeLimit::Lookups).into());
                }
                let answer = look_up(gate, call, request.inner.uri(), request.inner.headers(), &lookup).await;
                answers.push((lookup, answer.unwrap_or_default()));
            }
        }
    }
}

async fn look_up(
    gate: &Gate,
    call: &Call<'_>,
    target: &Uri,
    headers: &HeaderMap,
    lookup: &Lookup,
) -> Option<LookupReply> {
    // A call that its host's entry refuses needs no more study. A tool may only read, though.
    call.grant.filter(|(_, host)| call.is_routed() && (host.access == Access::Write || host.protocol.is_some()))?;
    let read = OwnRead {
        method: lookup.method.clone(),
        url: call.origin() + &lookup.target,
        headers_of_call: &lasting_headers(headers),
        headers: &lookup.headers,
        body: lookup.body.clone(),
        max_mebibytes: 16,
    };
    if lookup.lists_tools() {
        let listed = mcp::list_tools(gate, call, target, read).await.inspect_err(|cause| {
            gate.supervisor.report(&format!("the MCP server at {} did not list its tools: {cause}", call.host));
        });
        return Some(LookupReply { status: 200, etag: None, body: listed.ok()?.to_string().into() });
    }
    let (head, body) = read.send(gate).await.inspect_err(|problem| gate.supervisor.report(problem)).ok()?;
    Some(LookupReply { status: head.status.as_u16(), etag: etag_in(&head.headers), body: body.into() })
}

/// Has the server itself check that the object is still absent, or still the session's. Returns its name.
pub fn add_precondition<'o>(headers: &mut HeaderMap, operations: &'o [Operation]) -> Option<&'o str> {
    operations.iter().find_map(|operation| {
        match operation.post_action.as_ref()? {
            PostAction::Makes => headers.insert(IF_NONE_MATCH, HeaderValue::from_static("*")),
            PostAction::Remakes(version) => headers.insert(IF_MATCH, version.parse().ok()?),
            PostAction::Defines { .. } | PostAction::Locks(_) | PostAction::Unlocks(_) => return None,
        };
        Some(operation.action.resource.as_str())
    })
}

/// For a call that has succeeded.
pub fn record_locks(gate: &Gate, operations: &[Operation]) {
    for post_action in operations.iter().filter_map(|operation| operation.post_action.as_ref()) {
        match post_action {
            PostAction::Locks(name) => gate.memory.record_made(name, String::new()),
            PostAction::Unlocks(name) => gate.memory.forget(name),
            PostAction::Makes | PostAction::Remakes(_) | PostAction::Defines { .. } => {}
        }
    }
}

/// A copy, and the end of an upload in parts, give the version in their body. With status 200 that may be an error.
pub async fn record_made(
    gate: &Gate,
    resource: &str,
    response: Response<Body>,
) -> Result<Response<Body>, ForwardError> {
    let (head, body) = response.into_parts();
    let body = read_whole(body, 1 << 20).await.map_err(|error| ForwardError::Unanswered(error.to_string()))?;
    let in_body = || {
        let tag = str::from_utf8(&body).ok()?.split_once("<ETag>")?.1.split_once('<')?.0;
        Some(tag.replace("&quot;", "\"").replace("&#34;", "\""))
    };
    let version = if body.is_empty() { etag_in(&head.headers) } else { in_body() };
    if let Some(version) = version.filter(|_| head.status.is_success()) {
        gate.memory.record_made(resource, version);
    }
    Ok(Response::from_parts(head, whole(body)))
}
