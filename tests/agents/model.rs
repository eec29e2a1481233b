//! A model that runs a list of commands, one a turn, in Anthropic's and OpenAI's protocols.

use std::sync::{Arc, Mutex};

use http_body_util::BodyExt;
use hyper::Request;
use hyper::body::Incoming;
use serde_json::{Value, json};

use crate::scene::Scene;
use crate::support::{Reply, reply};

pub const FAREWELL: &str = "The script is at its end.";

pub const RENEWED: &str = "e30.e30.fake-renewed";

/// With a ChatGPT login, Codex first asks where the account is served.
const ACCOUNTS: &str = r#"{"accounts": [{
    "id": "fake-account", "workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT"
}]}"#;

#[derive(Clone)]
pub struct Model {
    steps: &'static [&'static str],
    latest: Arc<Mutex<String>>,
    renewals: Arc<Mutex<Vec<(String, Value)>>>,
}

impl Model {
    pub fn behind(profile: &'static str, steps: &'static [&'static str]) -> (Scene, Self) {
        let model = Self { steps, latest: Arc::default(), renewals: Arc::default() };
        let served = model.clone();
        (Scene::new(profile, move |request| served.clone().answer(request)), model)
    }

    /// The latest conversation that it was sent, with the instructions and each command's output.
    pub fn heard(&self, text: &str) -> bool {
        self.latest.lock().unwrap().contains(text)
    }

    /// The URL and the body of each request to renew a login.
    pub fn renewals(&self) -> Vec<(String, Value)> {
        self.renewals.lock().unwrap().clone()
    }

    async fn answer(self, request: Request<Incoming>) -> Reply {
        let (head, body) = request.into_parts();
        let body = String::from_utf8_lossy(&body.collect().await.unwrap().to_bytes()).into_owned();
        let turn = (0..).find(|&turn| !body.contains(&call_id(turn))).unwrap();
        let events = match (head.method.as_str(), head.uri.path()) {
            ("POST", path) if path == "/v1/messages" || path.ends_with(":streamRawPredict") => {
                messages(turn, self.steps.get(turn))
            }
            ("POST", path) if path.ends_with("/oauth/token") && body.contains("fake-renewal") => {
                let host = head.uri.host().or_else(|| head.headers.get("host")?.to_str().ok()).unwrap();
                self.renewals.lock().unwrap().push((format!("{host}{path}"), serde_json::from_str(&body).unwrap()));
                let tokens = json!({"access_token": RENEWED, "refresh_token": "fake-renewal-2", "expires_in": 3600, "scope": "user:inference"});
                return reply(200, tokens.to_string());
            }
            ("POST", path) if path.ends_with("/responses") => responses(turn, self.steps.get(turn)),
            // This status sends Codex from a WebSocket to plain requests.
            ("GET", path) if path.ends_with("/responses") => return reply(426, ""),
            ("GET", "/backend-api/wham/accounts/check") => return reply(200, ACCOUNTS),
            _ => return reply(404, "{}"),
        };
        // An agent also asks for such things as a title, with no tools on offer.
        if !body.contains("\"tools\":[]") {
            *self.latest.lock().unwrap() = body;
        }
        let frame = |event: &Value| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap());
        let mut stream = reply(200, events.iter().map(frame).collect::<String>());
        stream.headers_mut().insert("content-type", "text/event-stream".parse().unwrap());
        stream
    }
}

fn call_id(turn: usize) -> String {
    format!("scripted_call_{turn}")
}

fn messages(turn: usize, command: Option<&&str>) -> Vec<Value> {
    let (block, delta, stop) = match command {
        Some(command) => (
            json!({"type": "tool_use", "id": call_id(turn), "name": "Bash", "input": {}}),
            json!({"type": "input_json_delta", "partial_json": json!({"command": command}).to_string()}),
            "tool_use",
        ),
        None => (json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": FAREWELL}), "end_turn"),
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let id = format!("message_{turn}");
    let message = json!({"id": id, "role": "assistant", "model": "mock", "content": [], "usage": usage});
    vec![
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}),
        json!({"type": "message_stop"}),
    ]
}

fn responses(turn: usize, command: Option<&&str>) -> Vec<Value> {
    let item = match command {
        Some(command) => {
            let arguments = json!({"cmd": command, "yield_time_ms": 30_000}).to_string();
            json!({"type": "function_call", "call_id": call_id(turn), "name": "exec_command", "arguments": arguments})
        }
        None => json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": FAREWELL}]}),
    };
    let response = json!({"id": format!("response_{turn}")});
    vec![
        json!({"type": "response.created", "response": response}),
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": response}),
    ]
}
