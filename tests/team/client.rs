//! One caller of the server, by way of curl.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

#[derive(Clone, Default)]
pub struct Client {
    pub url: String,
    pub headers: Vec<String>,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Client {
    pub fn with(&self, header: &str) -> Self {
        Self { url: self.url.clone(), headers: [&self.headers[..], &[header.into()]].concat() }
    }

    pub fn at(&self, url: &str) -> Self {
        Self { url: url.into(), ..self.clone() }
    }

    /// `request` is like `GET /healthz`. The status is 0 if nothing answered.
    pub fn call(&self, request: &str, body: impl ToString) -> Answer {
        let (method, path) = request.split_once(' ').unwrap();
        let mut curl = Command::new("curl");
        curl.args([
            "-sik",
            "-m",
            "40",
            "--noproxy",
            "*",
            "-H",
            "Expect:",
            "-X",
            method,
            &format!("{}{path}", self.url),
        ]);
        curl.args(self.headers.iter().flat_map(|header| ["-H", header]));
        curl.args(["--data-binary", "@-"].iter().filter(|_| method == "POST"));
        let mut curl = curl.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let _ = curl.stdin.take().unwrap().write_all(body.to_string().as_bytes());
        let reply = String::from_utf8(curl.wait_with_output().unwrap().stdout).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap_or_default();
        Answer {
            status: head.split(' ').nth(1).map_or(0, |code| code.parse().unwrap()),
            head: head.into(),
            body: body.into(),
        }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Answer {
        self.call(&format!("GET {path}"), "").is(200)
    }

    pub fn proposal(&self, id: &str) -> Value {
        self.get(&format!("/api/v1/proposals/{id}")).json()
    }

    /// The token of this browser's forms, as a field.
    pub fn csrf(&self) -> String {
        format!("csrf={}", self.get("/").between(r#"name="csrf" value=""#, '"'))
    }

    /// A proposal such as a gate would send, for `target`.
    pub fn submission(project: &str, target: &str) -> Value {
        let action = json!({"verb": "deploy", "kind": "host", "resource": target, "environment": "staging", "reversible": true, "own": false, "tier": 2});
        let hour = json!({"secs": 3600, "nanos": 0});
        let facts = json!({
            "session": "s", "requester": "runner", "workspace": format!("/{target}"), "origin": ledger::Origin::default(), "method": "POST",
            "action": action, "rules": ["deploy"], "why": "", "effect": "", "delivery": {}, "call": ledger::digest(target.as_bytes()),
            "authority": {"name": "", "reviewers": [], "approvals": 1}, "approved_for": hour, "keep_for": hour,
        });
        let (id, head) =
            (format!("p-{}", ledger::random_hex(8).unwrap()), json!({"url": target, "headers": []}).to_string());
        json!({"id": id, "project": project, "facts": facts, "head": head, "body": "", "pending_seconds": 3600})
    }

    #[track_caller]
    pub fn propose(&self, project: &str, target: &str) -> String {
        let submitted = self.call("POST /api/v1/proposals", Self::submission(project, target)).is(200).json();
        submitted["proposal"]["id"].as_str().unwrap().into()
    }

    pub fn verdict(&self, id: &str, approves: bool) -> Value {
        json!({"nonce": ledger::random_hex(8).unwrap(), "approves": approves, "digest": self.proposal(id)["digest"]})
    }

    pub fn approve(&self, id: &str) -> Answer {
        self.call(&format!("POST /api/v1/proposals/{id}/decisions"), self.verdict(id, true))
    }

    pub fn step(&self, id: &str, from: &str, to: &str) -> Answer {
        self.call(
            &format!("POST /api/v1/proposals/{id}/steps"),
            json!({"nonce": ledger::random_hex(8).unwrap(), "from": from, "to": to}),
        )
    }
}

impl Answer {
    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.head.contains(text) || self.body.contains(text), "no {text:?} in {self:#?}");
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.head.contains(text) && !self.body.contains(text), "{text:?} in {self:#?}");
        self
    }

    #[track_caller]
    pub fn between(&self, start: &str, end: char) -> String {
        let (_, rest) = self
            .head
            .split_once(start)
            .or(self.body.split_once(start))
            .unwrap_or_else(|| panic!("no {start:?} in {self:#?}"));
        rest.split(end).next().unwrap().into()
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}
