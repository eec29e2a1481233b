//! A project's rules as an AuthZEN 1.0 decision point, for enforcement points that are not Stockade's gate.

use axum::extract::State;
use axum::{Extension, Json};
use bytes::Bytes;
use policy::{Action, Actor, Described, Verdict};
use profiles::{BoxError, Environment};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::parse;
use crate::access::Caller;
use crate::app::{AppState, Authenticated, SharedState};
use crate::error::{BadRequest, Result, ServerError};

const MAX_BATCH: usize = 100;

#[derive(Deserialize)]
struct EvaluationRequest {
    subject: Entity,
    action: NamedAction,
    resource: Entity,
    #[serde(default)]
    context: Option<Map<String, Value>>,
}

#[derive(Deserialize)]
struct Entity {
    #[serde(rename = "type")]
    kind: String,
    id: String,
    #[serde(default)]
    properties: Option<Map<String, Value>>,
}

#[derive(Deserialize)]
struct NamedAction {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SubjectProperties {
    session: String,
    workspace: String,
    profiles: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResourceProperties {
    environment: Option<Environment>,
    branch: Option<String>,
    reversible: Option<bool>,
    own: bool,
    tier: Option<u8>,
    host: String,
    method: String,
}

#[derive(Deserialize)]
struct BatchRequest {
    #[serde(default)]
    evaluations: Vec<Map<String, Value>>,
    #[serde(default)]
    options: BatchOptions,
    #[serde(flatten)]
    defaults: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct BatchOptions {
    evaluations_semantic: BatchSemantic,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum BatchSemantic {
    #[default]
    ExecuteAll,
    DenyOnFirstDeny,
    PermitOnFirstPermit,
}

pub async fn metadata(State(app): SharedState) -> Json<Value> {
    let url = &app.site().url;
    Json(json!({
        "policy_decision_point": url,
        "access_evaluation_endpoint": format!("{url}/access/v1/evaluation"),
        "access_evaluations_endpoint": format!("{url}/access/v1/evaluations"),
    }))
}

pub async fn one(State(app): SharedState, Extension(caller): Authenticated, body: Bytes) -> Result<Json<Value>> {
    evaluate(&app, &caller, parse(&body)?).map(Json)
}

pub async fn batch(State(app): SharedState, Extension(caller): Authenticated, body: Bytes) -> Result<Json<Value>> {
    let BatchRequest { evaluations, options, defaults } = parse(&body)?;
    match evaluations.len() {
        0 => return evaluate(&app, &caller, parse(&body)?).map(Json),
        1..=MAX_BATCH => {}
        _ => {
            return Err(ServerError::BatchTooLarge { limit: MAX_BATCH });
        }
    }
    let mut answers = Vec::new();
    for own in evaluations {
        let request = Value::Object(defaults.clone().into_iter().chain(own).collect());
        let answer = parse(request.to_string().as_bytes()).and_then(|request| evaluate(&app, &caller, request));
        let failed = |error: ServerError| {
            let error = json!({"status": error.status().as_u16(), "message": error.to_string()});
            json!({"decision": false, "context": {"error": error}})
        };
        let answer = answer.unwrap_or_else(failed);
        let is_last = match options.evaluations_semantic {
            BatchSemantic::ExecuteAll => false,
            BatchSemantic::DenyOnFirstDeny => answer["decision"] == false,
            BatchSemantic::PermitOnFirstPermit => answer["decision"] == true,
        };
        answers.push(answer);
        if is_last {
            break;
        }
    }
    Ok(Json(json!({"evaluations": answers})))
}

fn evaluate(app: &AppState, caller: &Caller, request: EvaluationRequest) -> Result<Value> {
    let context = json!(request.context);
    let project = context["project"].as_str().or(caller.only_project().map(String::as_str));
    let site = app.site();
    let project = caller.project(&site, project.ok_or(BadRequest::NoProject)?)?;
    let decision = match (describe(request), &project.loaded_rules) {
        (Ok((actor, described)), Some(rules)) => rules.decide_described(&actor, &described),
        (described, _) => {
            let reason = format!(
                "The rules do not know this action: {:.300}",
                described.err().map(|cause| cause.to_string()).unwrap_or_default()
            );
            return Ok(json!({"decision": false, "context": {"reason": reason}}));
        }
    };
    // One that has not said that it will hold the call would take `true` for a plain yes.
    let asks = decision.verdict == Verdict::Review;
    let passes = decision.verdict == Verdict::Allow || (asks && context["reviews"] == true);
    Ok(json!({"decision": passes, "context": {"review": asks, "rule": decision.rule, "reason": decision.why}}))
}

fn describe(
    EvaluationRequest { subject, action, resource, .. }: EvaluationRequest,
) -> Result<(Actor, Described), BoxError> {
    fn read<T: serde::de::DeserializeOwned>(value: impl Into<Value>) -> serde_json::Result<T> {
        serde_json::from_value(value.into())
    }
    let SubjectProperties { session, workspace, profiles } = read(subject.properties.unwrap_or_default())?;
    let ResourceProperties { environment, branch, reversible, own, tier, host, method } =
        read(resource.properties.unwrap_or_default())?;
    let verb = read(action.name)?;
    let kind = read(resource.kind)?;
    let action = Action {
        verb,
        kind,
        resource: resource.id,
        environment: environment.unwrap_or(Environment::Unspecified),
        branch,
        reversible: reversible.unwrap_or(verb == profiles::Verb::Read),
        own,
        tier: tier.unwrap_or(Action::usual_tier(verb, kind)),
    };
    let of_url =
        action.resource.parse::<http::Uri>().ok().and_then(|url| Some(url.scheme().and(url.host())?.to_owned()));
    let host = Some(host)
        .filter(|host| !host.is_empty())
        .or(of_url)
        .map(|host| host.parse::<profiles::HostName>())
        .transpose()?;
    let described = Described { action, host, method: Some(method).filter(|method| !method.is_empty()) };
    Ok((Actor { session, user: subject.id, workspace, profiles }, described))
}
