//! One HTTP request: derives the call from it, has that authorized, and forwards or refuses it.

use http::header::HOST;
use http::{Method, Request, Response, StatusCode, Version};
use hyper::body::Incoming;
use ipc::{INTERNAL_HOST, Refusal};
use net::{Body, whole};
use policy::{Call, Finding};
use profiles::Protocol;

use super::stand_ins::stand_in_reply;
use super::{Exchange, Forwarded, internal, receive_pack, tool};
use crate::approved::Replay;
use crate::body::RequestBody;
use crate::forward::{ForwardError, forward};
use crate::inspect::{add_precondition, inspect, record_locks, record_made};
use crate::mcp::Opening;
use crate::permit;
use crate::reply::Dialect;
use crate::request::{HttpRequest, derive, malformed, undo_method_override};

enum Attempt {
    Answered(Response<Body>),
    /// Its host's grants have changed, as when the user allows a host that the request was waiting for.
    Outdated {
        unsent: Box<HttpRequest>,
        grants_version: u64,
    },
}

impl Exchange {
    /// `finding` is what the connection has already shown to be wrong.
    pub async fn answer(mut self, request: Request<Incoming>, finding: Option<Finding>) -> Response<Body> {
        // Hyper leaves out the body of a reply to HEAD only in HTTP/1.1, and clients reject one that has it.
        let head_only = request.method() == Method::HEAD && request.version() == Version::HTTP_2;
        let mut request = HttpRequest { inner: RequestBody::wrap(request), buffered: None };
        loop {
            match self.forward_or_refuse(request, finding.clone()).await {
                Attempt::Answered(response) => return response.map(|body| if head_only { whole("") } else { body }),
                Attempt::Outdated { unsent, grants_version } => {
                    self.gate.catch_up(grants_version).await;
                    self.gate = self.gate.newest();
                    request = *unsent;
                }
            }
        }
    }

    async fn forward_or_refuse(&self, mut request: HttpRequest, finding: Option<Finding>) -> Attempt {
        let gate = &self.gate;
        let mut call =
            self.connection.call(&gate.hosts, self.tls, finding.or_else(|| self.check_names(&request.inner)));
        undo_method_override(&mut request.inner, &call);
        derive(&request.inner, &mut call);
        if call.grant.is_some_and(|(_, host)| host.is_database()) {
            call.finding.get_or_insert(malformed("its host has become a database, so connect again"));
        }
        // Nothing leaves, so there is nothing to permit.
        if let Some(reply) = stand_in_reply(gate, &call, &request.inner) {
            return Attempt::Answered(reply);
        }
        if call.host.as_str() == INTERNAL_HOST && call.finding.is_none() {
            return Attempt::Answered(Box::pin(internal::answer(gate, &call, request)).await);
        }
        if let Some(rejection) = inspect(gate, &mut request, &mut call, false).await {
            return Attempt::Answered(rejection);
        }
        let stream = gate.mcp.stream_for(&call, request.inner.uri());
        let dialect = Dialect::of(request.inner.headers(), &call, request.buffered.as_ref(), stream);
        let mut unsent = None;
        let forwarded = match call.is_push() {
            true => Box::pin(self.push(&mut call, request)).await,
            false => self.authorize_and_send(&mut call, request, &mut unsent).await,
        };
        if let (&Err(Refusal::Outdated { grants_version }), Some(unsent)) = (&forwarded, unsent) {
            return Attempt::Outdated { unsent, grants_version };
        }
        Attempt::Answered(match forwarded {
            Ok(Ok(response)) => {
                policy::git::record_redirect(&call, &response, &gate.bounds);
                response
            }
            Ok(Err(ForwardError::Unsent(status, problem))) => dialect.fail(status, &problem),
            Ok(Err(ForwardError::Unanswered(problem))) => dialect.fail(StatusCode::BAD_GATEWAY, &problem),
            Ok(Err(ForwardError::OverBudget(budget))) => {
                dialect.refuse(&permit::refuse_for(gate, &mut call, Finding::OverBudget(budget)).await, None)
            }
            // A name is resolved only after it is allowed, so its address is decided afterwards.
            Ok(Err(ForwardError::PrivateAddress(ip))) => {
                dialect.refuse(&permit::refuse_for(gate, &mut call, Finding::PrivateAddress(ip)).await, None)
            }
            Err(refusal) => dialect.refuse(&refusal, call.finding.as_ref()),
        })
    }

    async fn push(&self, call: &mut Call<'_>, request: HttpRequest) -> Forwarded {
        match receive_pack::open(&self.gate, request).await {
            Err(cause) => Err(permit::refuse_for(&self.gate, call, malformed(cause)).await),
            // Before a large push, git tries its login with an empty one.
            Ok(opened) if opened.is_empty() => self.authorize_and_send(call, opened.into_request(), &mut None).await,
            Ok(opened) => opened.authorize_and_send(self, call).await,
        }
    }

    /// A request that is refused is left in `unsent`.
    async fn authorize_and_send(
        &self,
        call: &mut Call<'_>,
        request: HttpRequest,
        unsent: &mut Option<Box<HttpRequest>>,
    ) -> Forwarded {
        let permitted = match permit::authorize(&self.gate, call, request).await {
            Ok(permitted) => permitted,
            Err((Refusal::NeedsReview(_), request)) => return Box::pin(self.review(call, request, unsent)).await,
            Err((refusal, request)) => {
                *unsent = Some(request.into());
                return Err(refusal);
            }
        };
        let (mut made, mut opening) = (None, None);
        let permitted = permitted.map(|mut request| {
            made = add_precondition(request.inner.headers_mut(), &call.operations);
            opening = Opening::of(call, &mut request.inner);
            request
        });
        let mut forwarded = forward(&self.gate, Some(&self.connection), permitted).await;
        if forwarded.as_ref().is_ok_and(|response| response.status().is_success()) {
            record_locks(&self.gate, &call.operations);
        }
        if let Some(opening) = opening {
            forwarded = forwarded.map(|response| opening.follow(&self.gate, response));
        }
        Ok(match (forwarded, made) {
            (Ok(response), Some(resource)) => record_made(&self.gate, resource, response).await,
            (forwarded, _) => forwarded,
        })
    }

    async fn review(
        &self,
        call: &mut Call<'_>,
        mut request: HttpRequest,
        unsent: &mut Option<Box<HttpRequest>>,
    ) -> Forwarded {
        let Self { gate, connection, .. } = self;
        // A cluster can show what the call would change.
        if call.protocol() == Some(Protocol::Kubernetes) {
            call.operations.clear();
            inspect(gate, &mut request, call, true).await;
        }
        let draft = match request.draft(&call.origin()).await {
            Ok(draft) => draft,
            // It cannot be stored, and a grant of its host is the way on.
            Err(Finding::TooLarge(_)) if call.grant.is_none() => return Err(permit::refuse(gate, call).await),
            Err(finding) => return Err(permit::refuse_for(gate, call, finding).await),
        };
        if let Some(tool_call) = tool::ToolCall::of(call, &request) {
            return tool_call.review(self, call, draft, request.inner.into_parts().0).await;
        }
        let permitted = match permit::propose(gate, connection, call, draft).await {
            Ok(permitted) => permitted,
            Err(refusal) => {
                *unsent = Some(request.into());
                return Err(refusal);
            }
        };
        let (client, _) = request.inner.into_parts();
        Ok(async {
            Replay::of(permitted, client.method.clone().as_str()).await?.send_for(gate, connection, client).await
        }
        .await)
    }

    fn check_names(&self, request: &Request<RequestBody>) -> Option<Finding> {
        let headers: Vec<_> =
            request.headers().get_all(HOST).iter().map(|host| String::from_utf8_lossy(host.as_bytes())).collect();
        let target = request.uri().authority().map(http::uri::Authority::as_str);
        match (&headers[..], target) {
            ([_, _, ..], _) => Some(malformed("it has several Host headers")),
            ([], None) if request.version() != Version::HTTP_10 => Some(malformed("it has no Host header")),
            _ => headers.iter().map(AsRef::as_ref).chain(target).find_map(|name| self.connection.disagrees_with(name)),
        }
    }
}
