//! Sends a request that a reviewer approved, from its stored payload, and reports what came of it.
//! Where that is not known, it says so.

use std::sync::Arc;
use std::time::Duration;

use http::header::SEC_WEBSOCKET_KEY;
use http::request::Parts;
use http::{Response, StatusCode};
use hyper::body::Body as _;
use ledger::ProposalState::{self, Done, Failed, Stale, Unknown};
use ledger::{Form, Payload};
use net::Body;
use policy::git::wire::Push;

use crate::connection::Connection;
use crate::forward::{ForwardError, forward};
use crate::permit::Permitted;
use crate::request::HttpRequest;
use crate::{Gate, push, reply};

/// A stored request, ready to be fitted to the client that waits for its reply.
pub struct Replay {
    permitted: Permitted<HttpRequest>,
    /// Its report says how it went, and not its status.
    push: Option<Push>,
}

impl Replay {
    pub async fn of(mut permitted: Permitted<Payload>, method: &str) -> Result<Self, ForwardError> {
        let payload = permitted.request();
        let is_push = permitted.approval().is_some_and(|approval| approval.form == Form::Push);
        let push = is_push.then(|| Push::parse(&payload.body).ok()?).flatten().map(|(push, _)| push);
        match HttpRequest::from_payload(Some(method), payload) {
            Ok(mut request) => {
                // It may have to be signed.
                request.buffered = Some(payload.body.clone().into());
                Ok(Self { permitted: permitted.map(|_| request), push })
            }
            Err(error) => Err(unsent(&mut permitted, error.to_string()).await),
        }
    }

    pub fn adapt(self, change: impl FnOnce(&mut HttpRequest)) -> Self {
        let permitted = self.permitted.map(|mut request| {
            change(&mut request);
            request
        });
        Self { permitted, ..self }
    }

    /// The stored request gets only what ties a reply to the client's connection.
    pub async fn send_for(
        self,
        gate: &Arc<Gate>,
        connection: &Arc<Connection>,
        client: Parts,
    ) -> Result<Response<Body>, ForwardError> {
        let replay = self.adapt(|HttpRequest { inner: request, .. }| {
            *request.version_mut() = client.version;
            *request.extensions_mut() = client.extensions;
            if let Some(stored) = request.headers_mut().get_mut(SEC_WEBSOCKET_KEY)
                && let Some(own) = client.headers.get(SEC_WEBSOCKET_KEY)
            {
                *stored = own.clone();
            }
        });
        // In a task of its own, since a client that hangs up must not cost the outcome.
        let gate = Arc::clone(gate);
        let connection = Arc::clone(connection);
        let sent = tokio::spawn(async move { replay.send(&gate, Some(&connection)).await }).await;
        sent.unwrap_or_else(|error| Err(ForwardError::Unanswered(error.to_string())))
    }

    pub async fn send(self, gate: &Gate, connection: Option<&Arc<Connection>>) -> Result<Response<Body>, ForwardError> {
        let Self { mut permitted, push } = self;
        let Some(approval) = permitted.take_approval() else { return forward(gate, connection, permitted).await };
        // A large push takes as long as it takes.
        let is_large = permitted.request().inner.body().size_hint().exact().is_none();
        let timeout = if is_large { Duration::MAX } else { approval.timeout };
        let sent = async {
            let response = forward(gate, connection, permitted).await?;
            let state = state_after(response.status());
            let Some(push) = push.filter(|_| state == Done) else {
                let note = format!("the server said {}", response.status());
                return Ok((response, (state, note)));
            };
            push::read_report(&push, response).await.map(|(response, report)| (response, push::outcome(&push, &report)))
        };
        let too_slow =
            |_| Err(ForwardError::Unanswered(format!("no answer in {}", humantime::format_duration(timeout))));
        let id = approval.proposal.clone();
        match net::timeout(timeout, sent).await.unwrap_or_else(too_slow) {
            Ok((mut response, (state, note))) => {
                approval.settle(state, &note).await;
                reply::mark(&mut response, reply::PROPOSAL, &id);
                Ok(response)
            }
            Err(ForwardError::Unanswered(problem)) => {
                approval.settle(Unknown, &problem).await;
                Err(ForwardError::Unanswered(format!(
                    "{problem}\nThe outcome of {id} is unknown. It may have taken effect, so do not repeat it. \
                     Ask the user to run `stockade review resolve {id}`."
                )))
            }
            Err(error) => {
                approval.settle(Failed, &format!("it was not sent: {error}")).await;
                Err(error)
            }
        }
    }
}

/// Fails an approved call whose stored request cannot be used.
pub async fn unsent(permitted: &mut Permitted<Payload>, problem: String) -> ForwardError {
    permitted.settle(Failed, &format!("it was not sent: {problem}")).await;
    ForwardError::Unsent(StatusCode::BAD_GATEWAY, problem)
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
