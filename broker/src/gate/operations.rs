//! Fetches what `policy` needs to tell a request's operations, and learns from the replies to those that are permitted.

use http::header::{ETAG, IF_MATCH, IF_NONE_MATCH};
use http::{HeaderMap, HeaderValue, Request, Response, Uri};
use policy::{Call, Finding, Lookup, LookupReply, Operation, PostAction, RequiredInput, SizeLimit, Subject};
use profiles::Access;

use super::body::{Body, Buffered, Limit, Upload, read_whole, whole};
use super::forward::Fault;
use super::lookup::{Reading, lasting_headers};
use super::{Gate, mcp};
use crate::MAX_BUFFERED_BODY;

/// One request to S3 can delete a thousand objects.
const MAX_LOOKUPS: usize = 1024;
const MAX_ANSWERED: usize = 32 << 20;

const READ: Limit = Limit { bytes: MAX_BUFFERED_BODY, advice: SizeLimit::ProtocolBody };

pub async fn derive(
    gate: &Gate,
    request: &mut Request<Upload>,
    call: &Call<'_>,
    buffered: &mut Option<Buffered>,
) -> Result<Vec<Operation>, Finding> {
    let Some(http) = &call.http else { return Ok(Vec::new()) };
    let has_aws_credential = gate.slot(call).is_some_and(|slot| slot.is_for_aws());
    let announced = gate.mcp.announced(call, request.uri());
    let mut answers = Vec::new();
    let mut registered = None;
    loop {
        let (headers, body) = (request.headers(), buffered.as_ref().map(|buffered| &buffered.bytes[..]));
        let derived = Subject {
            call,
            http,
            headers,
            body,
            answers: &answers,
            registered_tools: registered.as_ref(),
            bounds: &gate.bounds,
            memory: &gate.memory,
            has_aws_credential,
            announced: announced.as_ref(),
        }
        .operations();
        match derived {
            Ok(operations) => return Ok(operations),
            Err(RequiredInput::Refusal(finding)) => return Err(finding),
            Err(RequiredInput::RegisteredTools { server, tools }) => {
                registered = Some(gate.memory.register(&server, &tools).map_err(Finding::Malformed)?);
            }
            Err(RequiredInput::Body) => *buffered = Some(Buffered::read(request.body_mut(), READ).await?),
            Err(RequiredInput::LookupReply(_))
                if answers.len() >= MAX_LOOKUPS
                    || answers.iter().map(|(_, answer)| answer.body.len()).sum::<usize>() > MAX_ANSWERED =>
            {
                return Err(Finding::TooLarge(SizeLimit::Lookups));
            }
            Err(RequiredInput::LookupReply(lookup)) => {
                let answer = look_up(gate, call, request.uri(), request.headers(), &lookup).await;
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
    let (method, url, body) = (lookup.method.clone(), call.origin() + &lookup.target, lookup.body.clone().into());
    let reading =
        Reading { method, url, headers_of_call: &lasting_headers(headers), headers: &lookup.headers, body, most: 16 };
    if lookup.lists_tools() {
        let reply = mcp::list_tools(gate, call, target, reading).await;
        let reply = reply.inspect_err(|problem| gate.judge.failed(problem)).ok()?;
        return Some(LookupReply { status: 200, etag: None, body: reply.to_string().into() });
    }
    let (head, body) = reading.send(gate).await.inspect_err(|problem| gate.judge.failed(problem)).ok()?;
    Some(LookupReply { status: head.status.as_u16(), etag: etag_in(&head.headers), body: body.into() })
}

pub fn etag_in(headers: &HeaderMap) -> Option<String> {
    headers.get(ETAG).and_then(|tag| tag.to_str().ok()).map(str::to_owned)
}

/// Has the server itself check that the object is still absent, or still the session's. Returns its name.
pub fn add_proof<'d>(headers: &mut HeaderMap, operations: &'d [Operation]) -> Option<&'d str> {
    operations.iter().find_map(|operation| {
        match operation.post_action.as_ref()? {
            PostAction::Makes => headers.insert(IF_NONE_MATCH, HeaderValue::from_static("*")),
            PostAction::Remakes(version) => headers.insert(IF_MATCH, version.parse().ok()?),
            PostAction::Defines { .. } => return None,
        };
        Some(operation.action.resource.as_str())
    })
}

/// A copy, and the end of an upload in parts, give the version in their body. With status 200 that may be an error.
pub async fn note_made(gate: &Gate, resource: &str, response: Response<Body>) -> Result<Response<Body>, Fault> {
    let (head, body) = response.into_parts();
    let body = read_whole(body, 1 << 20).await.map_err(Fault::Unanswered)?;
    let in_body = || {
        let tag = str::from_utf8(&body).ok()?.split_once("<ETag>")?.1.split_once('<')?.0;
        Some(tag.replace("&quot;", "\"").replace("&#34;", "\""))
    };
    let version = if body.is_empty() { etag_in(&head.headers) } else { in_body() };
    version
        .filter(|_| head.status.is_success())
        .into_iter()
        .for_each(|version| gate.memory.note_made(resource, version));
    Ok(Response::from_parts(head, whole(body)))
}
