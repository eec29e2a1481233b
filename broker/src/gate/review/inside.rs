//! All that the session can do with a proposal: read its state, and add words of its own.

use http::{Method, Request, Response, StatusCode};
use ledger::{Proposal, Statement, StoreError};
use policy::{Call, Decision, RuleId, SizeLimit};
use serde_json::json;

use crate::gate::Gate;
use crate::gate::body::{Body, Buffered, Limit, Upload};
use crate::gate::reply::{self, Dialect};

pub const OWN_HOST: &str = "stockade.internal";

const STATEMENT: Limit = Limit { bytes: 16 << 10, advice: SizeLimit::Justification };

const USAGE: &str = "GET /proposals/ID gives a proposal's state. POST to it a JSON object with any of `reason`, \
    `evidence`, `tier` and `corrects`, for its reviewer. Only a reviewer decides, outside the session.";

pub async fn answer_inside(gate: &Gate, call: &Call<'_>, mut request: Request<Upload>) -> Response<Body> {
    let refuse = |cause: &str| {
        let denial = Decision::denial(
            RuleId::InsideReview,
            format!("A session cannot decide a proposal{cause}."),
            USAGE,
            &call.action(),
        );
        Dialect::Text.refuse(&gate.judge.refuse(call, denial), None)
    };
    let id = request.uri().path().strip_prefix("/proposals/").filter(|id| !id.contains('/')).map(str::to_owned);
    let id = match (id, request.method()) {
        (Some(id), &Method::GET | &Method::POST) => id,
        (None, &Method::GET) => return reply::text(StatusCode::NOT_FOUND, USAGE),
        _ => return refuse(""),
    };
    let proposal = match own(gate, &id).await {
        Ok(Some(proposal)) => proposal,
        Ok(None) => return reply::text(StatusCode::NOT_FOUND, &format!("this workspace has no proposal {id:?}")),
        Err(problem) => return reply::text(StatusCode::SERVICE_UNAVAILABLE, &problem),
    };
    if request.method() == Method::POST {
        let Ok(body) = Buffered::read(request.body_mut(), STATEMENT).await else {
            return reply::text(StatusCode::PAYLOAD_TOO_LARGE, &STATEMENT.advice.to_string());
        };
        let statement = serde_json::from_slice(&body.bytes).map_err(|cause| cause.to_string());
        let statement = match statement.and_then(|statement| check(&statement).map(|()| statement)) {
            Ok(statement) => statement,
            Err(cause) => return refuse(&format!(", and this is no statement: {cause:.200}")),
        };
        if let Err(problem) = attach(gate, &id, statement).await {
            return reply::text(StatusCode::CONFLICT, &problem);
        }
    }
    reply::json(
        &json!({"id": id, "state": proposal.state, "action": proposal.metadata.action, "note": proposal.remark()}),
    )
}

pub(super) fn check(statement: &Statement) -> Result<(), String> {
    let size: usize =
        [&statement.reason, &statement.evidence, &statement.corrects].into_iter().flatten().map(String::len).sum();
    match statement.tier {
        Some(4..) => Err("a tier is 0, 1, 2 or 3".into()),
        _ if size > STATEMENT.bytes => Err(STATEMENT.advice.to_string()),
        _ => Ok(()),
    }
}

pub(super) async fn attach(gate: &Gate, id: &str, statement: Statement) -> Result<(), String> {
    let id = id.to_owned();
    gate.desk.run(move |store| store.add_statement(&id, statement)).await
}

/// Those of other workspaces do not exist here.
async fn own(gate: &Gate, id: &str) -> Result<Option<Proposal>, String> {
    let id = id.to_owned();
    let found = gate.desk.run(move |store| match store.get(&id) {
        Err(StoreError::NotFound { .. }) => Ok(None),
        found => found.map(Some),
    });
    Ok(found.await?.filter(|proposal| proposal.metadata.workspace == gate.judge.actor.workspace))
}
