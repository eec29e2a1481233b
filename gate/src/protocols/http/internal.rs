//! `http://stockade.internal`: all that a session can do with a proposal is read its state, and add words of its own.

use http::{Method, Response, StatusCode};
use ipc::{GateRequest, INTERNAL_USAGE, MAX_STATEMENT, ProposalStatus, Refusal, check_statement};
use ledger::Statement;
use net::{Body, BoxError};
use policy::{Call, SizeLimit};
use serde_json::json;

use crate::Gate;
use crate::body::BodyLimit;
use crate::reply::{self, Dialect};
use crate::request::HttpRequest;

const STATEMENT: BodyLimit = BodyLimit { bytes: MAX_STATEMENT, advice: SizeLimit::Justification };

pub async fn answer(gate: &Gate, call: &Call<'_>, mut request: HttpRequest) -> Response<Body> {
    let id = request.inner.uri().path().strip_prefix("/proposals/").filter(|id| !id.contains('/')).map(str::to_owned);
    let id = match (id, request.inner.method()) {
        (Some(id), &Method::GET | &Method::POST) => id,
        (None, &Method::GET) => return reply::text(StatusCode::NOT_FOUND, INTERNAL_USAGE),
        _ => return refuse(gate, call, String::new()).await,
    };
    let current = status(gate, &id, None).await;
    if request.inner.method() == Method::GET || !current.status().is_success() {
        return current;
    }
    let Ok(body) = request.body(STATEMENT).await else {
        return reply::text(StatusCode::PAYLOAD_TOO_LARGE, &STATEMENT.advice.to_string());
    };
    match parse_statement(&body.bytes) {
        Ok(statement) => status(gate, &id, Some(statement)).await,
        Err(cause) => refuse(gate, call, format!(", and this is no statement: {:.200}", cause.to_string())).await,
    }
}

fn parse_statement(body: &[u8]) -> Result<Statement, BoxError> {
    let statement = serde_json::from_slice(body)?;
    check_statement(&statement)?;
    Ok(statement)
}

async fn status(gate: &Gate, id: &str, statement: Option<Statement>) -> Response<Body> {
    match gate.supervisor.ask(&GateRequest::Proposal { id: id.into(), statement }).await {
        Ok(Some(ProposalStatus { statement_error: Some(problem), .. })) => reply::text(StatusCode::CONFLICT, &problem),
        Ok(Some(ProposalStatus { state, action, note, .. })) => {
            reply::json(&json!({"id": id, "state": state, "action": action, "note": note}))
        }
        Ok(None) => reply::text(StatusCode::NOT_FOUND, &format!("this workspace has no proposal {id:?}")),
        Err(error) => reply::text(StatusCode::SERVICE_UNAVAILABLE, &error.to_string()),
    }
}

async fn refuse(gate: &Gate, call: &Call<'_>, misuse: String) -> Response<Body> {
    let refused = gate.supervisor.ask(&GateRequest::Refuse { call: call.into(), misuse: Some(misuse) }).await;
    Dialect::Text.refuse(&refused.unwrap_or_else(|error| Refusal::Unrecorded { cause: error.to_string() }), None)
}
