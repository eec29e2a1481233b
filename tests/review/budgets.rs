//! A budget refuses the call after it is reached, however many are made at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::Response;
use serde_json::json;

use crate::support::{Finish, Machine, Run, Server, reply, trickle};

struct Model {
    machine: Machine,
    server: Server,
    received: Arc<AtomicUsize>,
}

/// Each uses 100 tokens.
fn reply_to(path: &str) -> (&'static str, String) {
    let events = |all: &[serde_json::Value]| all.iter().map(|event| format!("data: {event}\n\n")).collect();
    let text = r#"Said {"usage": {"total_tokens": 9000}}"#;
    match path {
        "/anthropic" => (
            "text/event-stream",
            events(&[
                json!({"message": {"usage": {"input_tokens": 10, "cache_read_input_tokens": 50, "output_tokens": 1}}}),
                json!({"delta": {"text": text}}),
                json!({"usage": {"output_tokens": 40}}),
            ]),
        ),
        "/small" => ("application/json", json!({"usage": {"total_tokens": 1}}).to_string()),
        "/gemini" => {
            ("text/event-stream", events(&[30, 100].map(|total| json!({"usageMetadata": {"totalTokenCount": total}}))))
        }
        _ => (
            "application/json",
            json!({"text": text, "usage": {"prompt_tokens": 60, "completion_tokens": 40, "total_tokens": 100}})
                .to_string(),
        ),
    }
}

impl Model {
    fn with(budget: &str) -> Self {
        let (machine, received) = (Machine::new(), Arc::new(AtomicUsize::new(0)));
        let counted = Arc::clone(&received);
        let server = Server::start(None, move |request| {
            let counted = Arc::clone(&counted);
            async move {
                let ((kind, text), mut body) = (reply_to(request.uri().path()), request.into_body());
                while let Some(frame) = body.frame().await {
                    let Ok(frame) = frame else { return reply(400, "") };
                    counted.fetch_add(frame.data_ref().map_or(0, bytes::Bytes::len), Ordering::SeqCst);
                }
                let pieces = text.as_bytes().chunks(29).map(bytes::Bytes::copy_from_slice).collect();
                Response::builder()
                    .header("content-type", kind)
                    .body(trickle(pieces, Duration::from_millis(2)).boxed_unsync())
                    .unwrap()
            }
        });
        let profile =
            format!("[hosts.'llm.test']\naccess = 'write'\naddress = '{}'\nbudget = {{ {budget} }}", server.address);
        machine.write("../profile.toml", profile);
        Self { machine, server, received }
    }

    fn run(&self, script: &str) -> Run {
        self.machine.inside(&["-p", "../profile.toml"], script)
    }
}

#[test]
fn of_forty_requests_at_once_only_the_budgeted_seven_arrive() {
    let model = Model::with("requests = 7");
    let run = model.run("curl -sZ --parallel-immediate --parallel-max 40 'http://llm.test/[1-40]'");
    run.says("Rule: over-budget").says("7 requests").says("budget");
    assert_eq!(model.server.seen().len(), 7);
    model.run("curl -sf http://llm.test/").succeeds();
}

#[test]
fn parallel_uploads_of_unknown_length_never_pass_it_together() {
    let model = Model::with("upload = '300KB'");
    model.run("head -c 200000 /dev/zero | curl -sfT - http://llm.test/").succeeds();
    model.received.store(0, Ordering::SeqCst);
    let script = "for n in 1 2 3 4 5 6; do head -c 200000 /dev/zero | curl -sT - http://llm.test/ & done; wait; curl -sd x http://llm.test/";
    model.run(script).says("Rule: over-budget");
    assert!((1..=300_000).contains(&model.received.load(Ordering::SeqCst)), "{:?}", model.received);
}

#[test]
fn tokens_are_read_from_each_form_of_reply_and_reported() {
    let model = Model::with("tokens = 300");
    model.run("for api in anthropic gemini openai openai; do curl -sd x http://llm.test/$api; done").says("300 tokens");
    assert_eq!(
        model.machine.verdicts(),
        ["allow granted-host", "allow granted-host", "allow granted-host", "deny over-budget"]
    );
    let report = model.machine.stockade(&["report", "--json"]).finish().json_lines().remove(0);
    for part in [&report, &report["by_session"][0], &report["by_person"][0]] {
        assert_eq!([&part["tokens"], &part["requests"], &part["upload_bytes"]], [300, 3, 3]);
    }
}

#[test]
fn parallel_calls_pass_a_budget_of_tokens_by_one_call_at_the_most_even_in_audit_mode() {
    let model = Model::with("tokens = 450");
    let script = "curl -sd x http://llm.test/small; curl -sZ --parallel-immediate --parallel-max 20 -d x 'http://llm.test/[1-20]'";
    model.machine.inside(&["-p", "../profile.toml", "--audit"], script).says("Rule: over-budget");
    assert_eq!(model.server.seen().len(), 6);
}
