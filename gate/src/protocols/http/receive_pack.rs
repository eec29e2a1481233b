//! A git push over HTTP. Its updates are read and judged before any of it reaches the server.

use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use http::request::Parts;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use ipc::{CallDraft, Refusal};
use ledger::{Form, Payload};
use net::{Body, whole};
use policy::git::wire::Push;
use policy::{Call, Finding, Verdict};

use super::{Exchange, Forwarded};
use crate::approved::Replay;
use crate::body::{RequestBody, STORED};
use crate::forward::{ForwardError, forward};
use crate::permit::Permitted;
use crate::push::{self, Feed, PushReadError, RemoteRepository};
use crate::request::{HttpRequest, malformed, payload_head, statement_in};
use crate::scrub::Decoder;
use crate::{Gate, permit, reply};

/// A push whose list of updates has been read.
pub struct OpenedPush {
    head: Request<()>,
    push: Push,
    feed: Feed,
}

pub async fn open(gate: &Gate, HttpRequest { inner, buffered }: HttpRequest) -> Result<OpenedPush, PushReadError> {
    let (mut head, upload) = inner.into_parts();
    let body = buffered.map_or_else(|| upload.boxed_unsync(), |buffered| whole(buffered.bytes));
    // JGit compresses a push. The server gets what the gate has read.
    let body = match head.headers.get_all(CONTENT_ENCODING).iter().collect::<Vec<_>>()[..] {
        [] => body,
        [coding] if coding == "identity" => body,
        [coding] if coding == "gzip" || coding == "x-gzip" => Decoder::gzip().decode(body),
        _ => return Err(PushReadError::Encoding),
    };
    head.headers.remove(CONTENT_ENCODING);
    let (push, feed) = Feed::open(body, &gate.supervisor).await?;
    head.headers.remove(CONTENT_LENGTH);
    head.headers.extend(feed.size_hint().exact().map(|length| (CONTENT_LENGTH, length.into())));
    Ok(OpenedPush { head: Request::from_parts(head, ()), push, feed })
}

impl OpenedPush {
    pub fn is_empty(&self) -> bool {
        self.push.updates.is_empty()
    }

    pub fn into_request(self) -> HttpRequest {
        HttpRequest { inner: self.head.map(|()| RequestBody::stored(self.feed.boxed_unsync())), buffered: None }
    }

    pub async fn authorize_and_send(mut self, exchange: &Exchange, call: &mut Call<'_>) -> Forwarded {
        let Exchange { gate, connection, .. } = exchange;
        if let Err(finding) = self.derive(gate, call).await {
            return Ok(Ok(self.reject(&permit::refuse_for(gate, call, finding).await).await));
        }
        let push = self.push.clone();
        let permitted = match permit::authorize(gate, call, self).await {
            Ok(permitted) => permitted.map(Self::into_request),
            Err((Refusal::NeedsReview(_), opened)) => return Ok(opened.review(exchange, call).await),
            Err((refusal, opened)) => return Ok(Ok(opened.reject(&refusal).await)),
        };
        let may_make_refs = call.operations.iter().any(|operation| operation.post_action.is_some());
        Ok(match forward(gate, Some(connection), permitted).await {
            Ok(response) if response.status() == StatusCode::OK && may_make_refs => {
                push::read_report(&push, response).await.map(|(response, report)| {
                    push::record_made(gate, &call.operations, &report);
                    response
                })
            }
            forwarded => forwarded,
        })
    }

    /// Gives the call an operation for each ref.
    async fn derive(&mut self, gate: &std::sync::Arc<Gate>, call: &mut Call<'_>) -> Result<(), Finding> {
        statement_in(self.head.headers())?;
        // What its host's entry refuses needs no more study.
        if permit::check(gate, call, false).await.verdict != Verdict::Deny {
            let remote = RemoteRepository::of(gate, &payload_head(&self.head, &call.origin())).map_err(malformed)?;
            call.operations = push::derive(gate, &self.push, remote, &mut self.feed).await.map_err(malformed)?;
        }
        Ok(())
    }

    async fn review(mut self, exchange: &Exchange, call: &Call<'_>) -> Result<Response<Body>, ForwardError> {
        let Exchange { gate, connection, .. } = exchange;
        let small = self.feed.whole_within(STORED.bytes).await;
        let needs_client = small.is_none();
        let body = small.unwrap_or_else(|| self.push.encode());
        let payload = Payload { body, needs_client, ..payload_head(&self.head, &call.origin()) };
        let draft = CallDraft {
            statement: statement_in(self.head.headers()).unwrap_or_default(),
            dedup_key: Some(self.push.summary()),
            ..CallDraft::new(Form::Push, payload)
        };
        match permit::propose(gate, connection, call, draft).await {
            Ok(permitted) => {
                let (client, replay) = self.replay(permitted).await?;
                replay.send_for(gate, connection, client).await
            }
            Err(refusal) => Ok(self.reject(&refusal).await),
        }
    }

    /// A push that was too large to store whole gets the retry's pack, whose objects the stored ids vouch for.
    async fn replay(self, permitted: Permitted<Payload>) -> Result<(Parts, Replay), ForwardError> {
        let Payload { body: stored, needs_client, .. } = permitted.request().clone();
        let body = if needs_client {
            self.feed.with_updates(stored.into()).boxed_unsync()
        } else {
            self.feed.drain().await;
            whole(stored)
        };
        let replay = Replay::of(permitted, "POST").await?.adapt(|HttpRequest { inner: request, buffered }| {
            request.headers_mut().remove(CONTENT_LENGTH);
            request.headers_mut().extend(body.size_hint().exact().map(|length| (CONTENT_LENGTH, length.into())));
            *request.body_mut() = RequestBody::stored(body);
            *buffered = None;
        });
        Ok((self.head.into_parts().0, replay))
    }

    async fn reject(self, refusal: &Refusal) -> Response<Body> {
        self.feed.drain().await;
        let report = push::rejection(&self.push, refusal);
        let mut response = reply::respond(StatusCode::OK, "application/x-git-receive-pack-result", report);
        reply::mark_refusal(&mut response, refusal);
        response
    }
}
