//! Spends an approval, and records what came of it. Where that is not known, it says so.

use std::sync::Arc;
use std::time::Duration;

use http::header::{CONTENT_LENGTH, CONTENT_TYPE, SEC_WEBSOCKET_KEY};
use http::request::Parts;
use http::{Response, StatusCode, Version};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use ledger::ProposalState::{self, Done, Executing, Failed, Stale, Unknown};
use ledger::{Payload, Step};
use policy::Action;
use policy::git::wire::Push;
use tokio::sync::OwnedRwLockReadGuard;

use super::payload::Replay;
use super::{Desk, executor};
use crate::gate::body::{Body, Upload, whole};
use crate::gate::forward::{Fault, forward};
use crate::gate::push::Feed;
use crate::gate::{Dialled, Gate, push, reply};
use crate::permit::Permit;

/// The sole right to carry out one proposal. If it is dropped unsettled, the outcome is unknown.
pub struct Claim {
    desk: Arc<Desk>,
    id: String,
    action: Action,
    outcome: Option<(ProposalState, String)>,
    /// It goes on with a call whose outcome is recorded already.
    is_resumed: bool,
    _under_way: OwnedRwLockReadGuard<()>,
}

impl Claim {
    /// It is on disk before this returns, and of those who race for it only one succeeds.
    pub(super) fn take(desk: &Arc<Desk>, id: &str, session: &str) -> Result<Self, String> {
        let _under_way = Arc::clone(&desk.under_way).try_read_owned().map_err(|_| "the session is ending")?;
        let action = desk.get_here(id)?.metadata.action;
        let step = Step { executor: Some(session.into()), ..Step::to(Executing) };
        desk.run_here(|store| store.advance(id, ProposalState::Approved, step))?;
        let claim =
            Self { desk: Arc::clone(desk), id: id.to_owned(), action, outcome: None, is_resumed: false, _under_way };
        desk.get_here(id).map(|_| claim)
    }

    /// For the answer to a question that the server asked in its reply to the approved call.
    pub(super) fn resume(desk: &Arc<Desk>, id: &str, action: Action) -> Result<Self, String> {
        let _under_way = Arc::clone(&desk.under_way).try_read_owned().map_err(|_| "the session is ending")?;
        Ok(Self { desk: Arc::clone(desk), id: id.to_owned(), action, outcome: None, is_resumed: true, _under_way })
    }

    pub fn action(&self) -> Action {
        self.action.clone()
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub(super) async fn settle(self, state: ProposalState, note: &str) {
        let note = note.to_owned();
        let _ = tokio::task::spawn_blocking(move || self.settle_here(state, &note)).await;
    }

    pub(super) fn settle_here(mut self, state: ProposalState, note: &str) {
        self.outcome = Some((state, note.lines().next().unwrap_or_default().to_owned()));
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.is_resumed {
            return;
        }
        let (state, note) = self.outcome.take().unwrap_or((Unknown, "the session ended before the reply came".into()));
        let settled = self.desk.run_here(|store| store.advance(&self.id, Executing, Step::noting(state, note)));
        if let Err(problem) = settled.and_then(|()| self.desk.get_here(&self.id)) {
            self.desk.report(&format!("{} is {state}, but that is not recorded: {problem}", self.id));
        }
    }
}

pub struct Approved {
    pub(super) gate: Arc<Gate>,
    pub(super) origin: String,
    pub(super) claim: Claim,
    pub(super) permit: Permit,
    pub(super) replay: Replay,
    pub(super) push: Option<Push>,
    pub(super) payload: Payload,
}

/// A permit, and the approval behind it if there is one.
pub struct Leave {
    pub permit: Permit,
    pub(super) claim: Option<Claim>,
}

impl From<Approved> for Leave {
    fn from(Approved { permit, claim, .. }: Approved) -> Self {
        Self { permit, claim: Some(claim) }
    }
}

impl Leave {
    pub fn is_approved(&self) -> bool {
        self.claim.is_some()
    }

    /// Without this, the outcome of an approval is unknown.
    pub async fn settle(&mut self, state: ProposalState, note: &str) {
        if let Some(claim) = self.claim.take() {
            claim.settle(state, note).await;
        }
    }
}

impl Approved {
    /// For a client that is waiting. It gives the stored request only what ties a reply to its connection.
    pub async fn send_for(mut self, client: Parts, connection: Arc<Dialled>) -> Result<Response<Body>, Fault> {
        let request = &mut self.replay.request;
        (*request.version_mut(), *request.extensions_mut()) = (client.version, client.extensions);
        if let Some((stored, own)) =
            request.headers_mut().get_mut(SEC_WEBSOCKET_KEY).zip(client.headers.get(SEC_WEBSOCKET_KEY))
        {
            *stored = own.clone();
        }
        self.send_aside(connection).await
    }

    /// A push that was too large to store whole gets the retry's pack, whose objects the stored ids vouch for.
    pub async fn send_push(
        mut self,
        client: Parts,
        retry: Feed,
        connection: Arc<Dialled>,
    ) -> Result<Response<Body>, Fault> {
        let request = &mut self.replay.request;
        let body = if self.payload.needs_client {
            retry.with_updates(std::mem::take(&mut self.payload.body).into()).boxed_unsync()
        } else {
            retry.drain().await;
            whole(std::mem::take(&mut self.payload.body))
        };
        request.headers_mut().remove(CONTENT_LENGTH);
        request.headers_mut().extend(body.size_hint().exact().map(|length| (CONTENT_LENGTH, length.into())));
        *request.body_mut() = Upload::stored(body);
        self.replay.buffered = None;
        self.send_for(client, connection).await
    }

    /// A client that hangs up must not cost the outcome.
    async fn send_aside(self, connection: Arc<Dialled>) -> Result<Response<Body>, Fault> {
        let sent = tokio::spawn(self.send(Some(connection))).await;
        sent.unwrap_or_else(|error| Err(Fault::Unanswered(error.to_string())))
    }

    async fn send(self, connection: Option<Arc<Dialled>>) -> Result<Response<Body>, Fault> {
        let Self { gate, origin, claim, permit, replay, push, .. } = self;
        // A large push takes as long as it takes.
        let is_large = replay.request.body().size_hint().exact().is_none();
        let (id, time_limit) =
            (claim.id.clone(), if is_large { Duration::MAX } else { gate.desk.settings.review.timeout() });
        let sent = async {
            let response =
                forward(&gate, connection.as_ref(), permit, &origin, replay.request, replay.buffered).await?;
            let outcome = (state_after(response.status()), format!("the server said {}", response.status()));
            match push.filter(|_| outcome.0 == Done) {
                Some(push) => push::read_report(&push, response)
                    .await
                    .map(|(response, report)| (response, push::outcome(&push, &report))),
                None => Ok((response, outcome)),
            }
        };
        let too_slow = |_| Err(Fault::Unanswered(format!("no answer in {}", humantime::format_duration(time_limit))));
        match tokio::time::timeout(time_limit, sent).await.unwrap_or_else(too_slow) {
            Ok((mut response, (state, note))) => {
                claim.settle(state, &note).await;
                reply::mark(&mut response, reply::PROPOSAL, &id);
                Ok(response)
            }
            Err(Fault::Unanswered(problem)) => {
                claim.settle(Unknown, &problem).await;
                let next = format!(
                    "It may have taken effect, so do not repeat it. Ask the user to run `stockade review resolve {id}`."
                );
                Err(Fault::Unanswered(format!("{problem}\nThe outcome of {id} is unknown. {next}")))
            }
            Err(fault) => {
                claim.settle(Failed, &format!("it was not sent: {}", fault.text())).await;
                Err(fault)
            }
        }
    }
}

fn state_after(status: StatusCode) -> ProposalState {
    match status.as_u16() {
        412 => Stale,
        // A proxy in front of the server has lost the answer.
        502 | 504 | 520..=524 => Unknown,
        101 | 200..=304 => Done,
        _ => Failed,
    }
}

/// With no client.
pub async fn execute(gate: &Arc<Gate>, id: &str) -> Result<Response<Body>, String> {
    let mut approved = executor::approve(gate, id).await?;
    let request = &mut approved.replay.request;
    if request.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc")) {
        *request.version_mut() = Version::HTTP_2;
    }
    approved.send(None).await.map_err(|fault| fault.text().lines().next().unwrap_or_default().to_owned())
}
