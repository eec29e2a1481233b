//! What the rules decide, and that a call means the same after it has crossed to another process.
#![allow(clippy::unwrap_used, clippy::panic)]

mod fast_path;
mod findings;
mod serialization;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use stockade_policy::{Actor, Http, Operation, RequestPath, Rules};

fn read<T: DeserializeOwned>(json: Value) -> T {
    serde_json::from_value(json).unwrap()
}

fn built_in_rules(ask: &[&str]) -> Rules {
    Rules::load(&[], &Actor::default(), &stockade_policy::Enforcement { ask: read(json!(ask)), ..Default::default() })
        .unwrap()
}

fn request(method: &str, path: &str) -> Http {
    let path = RequestPath::parse(path).unwrap();
    Http {
        method: method.into(),
        path,
        query: None,
        content_type: None,
        upgrades: false,
        body: None,
        reads_state: false,
    }
}

/// As a payload stores it.
fn stored_operation(finding: &str) -> Value {
    let action = json!({"verb": "write", "kind": "ref", "resource": "r", "environment": "local", "branch": null,
        "reversible": true, "own": false, "tier": 1});
    json!({"protocol": "git", "operation": "advance", "action": action, "finding": finding, "remedy": "",
        "evidence": "", "state": "", "arguments": null})
}

fn operation(finding: &str) -> Operation {
    read(stored_operation(finding))
}
