//! A git push, over HTTP or SSH. Its updates are read and judged before any of it reaches the server.

mod feed;
mod remote;
mod sources;

use std::sync::Arc;

use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use ledger::{Form, Payload, ProposalMetadata, ProposalState};
use policy::git::wire::{Push, Update};
use policy::{Call, Finding, Operation, PostAction, Verdict};

pub use self::feed::Feed;
pub use self::remote::Remote;
pub use self::sources::{RunGit, SessionGit, judge};
use super::body::{Body, Buffered, Upload, read_whole, whole};
use super::forward::{Fault, forward};
use super::request::{Exchange, Forwarded};
use super::review::{self, Asked, STORED};
use super::{Gate, reply};
use crate::permit::{Refusal, Ruled};
use crate::scrub::Decoder;

/// With all that the server's hooks print.
pub const MAX_REPORT: usize = 16 << 20;

pub async fn over_http(
    exchange: &Exchange,
    call: &mut Call<'_>,
    request: Request<Upload>,
    buffered: Option<Buffered>,
) -> Forwarded {
    let Exchange { gate, dialled, .. } = exchange;
    let (mut head, upload) = request.into_parts();
    let body = buffered.map_or_else(|| upload.boxed_unsync(), |buffered| whole(buffered.bytes));
    // JGit compresses a push. The server gets what the gate has read.
    let body = match head.headers.get_all(CONTENT_ENCODING).iter().collect::<Vec<_>>()[..] {
        [] => body,
        [coding] if coding == "identity" => body,
        [coding] if coding == "gzip" || coding == "x-gzip" => Decoder::gzip().decode(body),
        _ => return Err(exchange.turn_away(call, Finding::Malformed("send a push uncompressed, or with gzip".into()))),
    };
    head.headers.remove(CONTENT_ENCODING);
    let (push, mut feed) = Feed::open(body, &gate.memory.state)
        .await
        .map_err(|cause| exchange.turn_away(call, Finding::Malformed(cause)))?;
    head.headers.remove(CONTENT_LENGTH);
    head.headers.extend(feed.size_hint().exact().map(|length| (CONTENT_LENGTH, length.into())));
    let request = Request::from_parts(head, ());
    let with = |feed: Feed| request.clone().map(|()| Upload::stored(feed.boxed_unsync()));
    // Before a large push, git tries its login with an empty one.
    if push.updates.is_empty() {
        return exchange.spend(call, with(feed), None).await;
    }

    let sought = async {
        let mut asked =
            Asked::of(&request, Vec::new(), &call.origin()).map_err(|finding| exchange.turn_away(call, finding))?;
        // What its host's entry refuses needs no more study.
        if gate.judge.decide(call).await.verdict != Verdict::Deny {
            let remote = Remote::of(gate, &asked.payload)
                .map_err(|cause| exchange.turn_away(call, Finding::Malformed(cause)))?;
            call.operations = judge(gate, &push, remote, &mut feed)
                .await
                .map_err(|cause| exchange.turn_away(call, Finding::Malformed(cause)))?;
        }
        match gate.judge.authorize(call).await? {
            Ruled::Permitted(permit) => Ok(Ok(permit)),
            Ruled::NeedsReview(decision) => {
                let small = feed.whole_within(STORED.bytes).await;
                (asked.form, asked.dedup_key, asked.payload.needs_client) =
                    (Form::Push, Some(push.summary()), small.is_none());
                asked.payload.body = small.unwrap_or_else(|| push.encode());
                review::seek(gate, dialled, call, decision, asked).await.map(Err)
            }
        }
    };
    Ok(match sought.await {
        Ok(Ok(permit)) => match forward(gate, Some(dialled), permit, &call.origin(), with(feed), None).await {
            Ok(response)
                if response.status() == StatusCode::OK
                    && call.operations.iter().any(|operation| operation.post_action.is_some()) =>
            {
                read_report(&push, response)
                    .await
                    .inspect(|(_, report)| note_made(gate, &call.operations, report))
                    .map(|(response, _)| response)
            }
            forwarded => forwarded,
        },
        Ok(Err(approved)) => approved.send_push(request.into_parts().0, feed, Arc::clone(dialled)).await,
        Err(refusal) => {
            feed.drain().await;
            let mut response =
                reply::respond(StatusCode::OK, "application/x-git-receive-pack-result", rejection(&push, &refusal));
            reply::mark_refusal(&mut response, &refusal);
            Ok(response)
        }
    })
}

/// As a server's own, so that git prints it in the usual way.
pub fn rejection(push: &Push, refusal: &Refusal) -> Vec<u8> {
    let reason = |update: &Update| match refusal {
        Refusal::Unrecorded(_) => "stockade: it cannot be recorded".into(),
        Refusal::Decided(decision, proposal) => {
            let all = [(decision.verdict, &decision.rule, &decision.action)].into_iter();
            let mut all = all.chain(decision.others.iter().map(|other| (other.verdict, &other.rule, &other.action)));
            let is_about = |resource: &str| {
                resource.split_once('#').is_none_or(|(_, name)| name.split(':').next() == Some(&update.name))
            };
            match (all.find(|(verdict, _, action)| *verdict != Verdict::Allow && is_about(&action.resource)), proposal)
            {
                (None, _) => "stockade: another ref of this push was refused".into(),
                (Some((_, rule, _)), None) => format!("stockade: {rule}"),
                (Some((_, rule, _)), Some(id)) => format!("stockade: {rule}, proposal {id}"),
            }
        }
    };
    push.rejection(&reply::text_of(refusal), reason)
}

pub async fn read_report(push: &Push, response: Response<Body>) -> Result<(Response<Body>, Vec<String>), Fault> {
    let (head, body) = response.into_parts();
    let body = read_whole(body, MAX_REPORT)
        .await
        .map_err(|cause| Fault::Unanswered(format!("its report was cut short: {cause}")))?;
    let report = push.report(&body).unwrap_or_default();
    Ok((Response::from_parts(head, whole(body)), report))
}

pub fn outcome(push: &Push, report: &[String]) -> (ProposalState, String) {
    let taken = report.iter().filter(|line| line.starts_with("ok ")).count();
    match report.iter().find(|line| line.starts_with("ng ") || (line.starts_with("unpack ") && *line != "unpack ok")) {
        None if taken >= push.updates.len() => (ProposalState::Done, "the server took every ref".into()),
        None => (ProposalState::Unknown, "the server sent no whole report".into()),
        Some(line) => (
            ProposalState::Failed,
            format!("the server took {taken} of {} refs, and said: {line:.300}", push.updates.len()),
        ),
    }
}

/// The server compares the old id, so a ref that it took from nothing was absent.
pub fn note_made(gate: &Gate, operations: &[Operation], report: &[String]) {
    for resource in operations
        .iter()
        .filter(|operation| operation.post_action == Some(PostAction::Makes))
        .map(|operation| &operation.action.resource)
    {
        if report.iter().filter_map(|line| line.strip_prefix("ok ")).any(|name| resource.ends_with(&format!("#{name}")))
        {
            gate.memory.note_made(resource, String::new());
        }
    }
}

pub fn stored(metadata: &ProposalMetadata, payload: &Payload) -> Option<Push> {
    Some(Push::parse(&payload.body).ok().filter(|_| metadata.form == Form::Push)??.0)
}

/// What the server's refs say of a push whose outcome is unknown.
pub async fn check(gate: &Gate, payload: &Payload) -> Result<(ProposalState, &'static str), String> {
    let (push, _) = Push::parse(&payload.body).map_err(|error| error.to_string())?.ok_or("its payload is no push")?;
    let refs = Remote::of(gate, payload)?.advertisement(gate).await?.refs;
    let all_are = |side: fn(&Update) -> &gix_hash::ObjectId| {
        push.updates.iter().all(|update| refs.get(&update.name).map_or(side(update).is_null(), |id| id == side(update)))
    };
    match (all_are(|update| &update.new), all_are(|update| &update.old)) {
        (true, _) => Ok((ProposalState::Done, "checked: the server has every ref as it was pushed")),
        (_, true) => Ok((ProposalState::Failed, "checked: the server has every ref as it was before")),
        _ => Err("its refs are neither all as they were nor all as they were pushed".into()),
    }
}
