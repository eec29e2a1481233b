//! A project's rules as an AuthZEN 1.0 decision point, for enforcement points that are not Stockade's gate.

use axum::extract::State;
use axum::{Extension, Json};
use bytes::Bytes;
use policy::{Action, Actor, Described, Verdict};
use profiles::Environment;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::parse;
use crate::access::Caller;
use crate::app::{App, Known, Shared};
use crate::fault::{Fault, Result};

const MAX_BATCH: usize = 100;

#[derive(Deserialize)]
struct Question {
    subject: Entity,
    action: Named,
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
struct Named {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Who {
    session: String,
    workspace: String,
    profiles: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct What {
    environment: Option<Environment>,
    branch: Option<String>,
    reversible: Option<bool>,
    own: bool,
    tier: Option<u8>,
    host: String,
    method: String,
}

#[derive(Deserialize)]
struct Batch {
    #[serde(default)]
    evaluations: Vec<Map<String, Value>>,
    #[serde(default)]
    options: Options,
    #[serde(flatten)]
    defaults: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Options {
    evaluations_semantic: Semantic,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Semantic {
    #[default]
    ExecuteAll,
    DenyOnFirstDeny,
    PermitOnFirstPermit,
}

pub async fn metadata(State(app): Shared) -> Json<Value> {
    Json(json!({
        "policy_decision_point": app.url,
        "access_evaluation_endpoint": format!("{}/access/v1/evaluation", app.url),
        "access_evaluations_endpoint": format!("{}/access/v1/evaluations", app.url),
    }))
}

pub async fn one(State(app): Shared, Extension(caller): Known, body: Bytes) -> Result<Json<Value>> {
    evaluate(&app, &caller, parse(&body)?).map(Json)
}

pub async fn batch(State(app): Shared, Extension(caller): Known, body: Bytes) -> Result<Json<Value>> {
    let Batch { evaluations, options, defaults } = parse(&body)?;
    match evaluations.len() {
        0 => return evaluate(&app, &caller, parse(&body)?).map(Json),
        1..=MAX_BATCH => {}
        _ => {
            return Err(Fault::new(
                http::StatusCode::PAYLOAD_TOO_LARGE,
                "a batch may have 100 evaluations\nSend fewer at once.",
            ));
        }
    }
    let mut answers = Vec::new();
    for own in evaluations {
        let question = Value::Object(defaults.clone().into_iter().chain(own).collect());
        let answer = parse(question.to_string().as_bytes()).and_then(|question| evaluate(&app, &caller, question));
        let failed = |Fault { status, message, .. }| json!({"decision": false, "context": {"error": {"status": status.as_u16(), "message": message}}});
        let answer = answer.unwrap_or_else(failed);
        let is_last = match options.evaluations_semantic {
            Semantic::ExecuteAll => false,
            Semantic::DenyOnFirstDeny => answer["decision"] == false,
            Semantic::PermitOnFirstPermit => answer["decision"] == true,
        };
        answers.push(answer);
        if is_last {
            break;
        }
    }
    Ok(Json(json!({"evaluations": answers})))
}

fn evaluate(app: &App, caller: &Caller, question: Question) -> Result<Value> {
    let context = json!(question.context);
    let only = caller.projects.keys().next().filter(|_| caller.projects.len() == 1);
    let project = context["project"].as_str().or(only.map(String::as_str));
    let project = caller.project(
        app,
        project.ok_or_else(|| Fault::invalid("the project is not known\nName it as `project` in the context."))?,
    )?;
    let decision = match (describe(question), &project.loaded_rules) {
        (Ok((actor, described)), Some(rules)) => rules.decide_described(&actor, &described),
        (described, _) => {
            let reason = format!("The rules do not know this action: {:.300}", described.err().unwrap_or_default());
            return Ok(json!({"decision": false, "context": {"reason": reason}}));
        }
    };
    // One that has not said that it will hold the call would take `true` for a plain yes.
    let asks = decision.verdict == Verdict::Review;
    let passes = decision.verdict == Verdict::Allow || (asks && context["reviews"] == true);
    Ok(json!({"decision": passes, "context": {"review": asks, "rule": decision.rule, "reason": decision.why}}))
}

fn describe(Question { subject, action, resource, .. }: Question) -> Result<(Actor, Described), String> {
    fn read<T: serde::de::DeserializeOwned>(value: impl Into<Value>) -> Result<T, String> {
        serde_json::from_value(value.into()).map_err(|cause| cause.to_string())
    }
    let Who { session, workspace, profiles } = read(subject.properties.unwrap_or_default())?;
    let What { environment, branch, reversible, own, tier, host, method } =
        read(resource.properties.unwrap_or_default())?;
    let (verb, kind) = (read(action.name)?, read(resource.kind)?);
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
    let host = Some(host).filter(|host| !host.is_empty()).or(of_url).map(|host| host.parse()).transpose()?;
    let described = Described { action, host, method: Some(method).filter(|method| !method.is_empty()) };
    Ok((Actor { session, user: subject.id, workspace, profiles }, described))
}
