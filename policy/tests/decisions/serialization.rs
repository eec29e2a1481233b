//! What the gate and the supervisor send each other arrives unchanged, and is checked again as it is read.

use std::fmt::Debug;
use std::path::Path;

use profiles::{HostName, Hosts, Patterns, Repository, RepositoryParts, SendAs};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use stockade_policy::git::{SshCommand, SshPath};
use stockade_policy::{Addition, Bounds, Call, Fields, Finding, Http, PostAction, RequestPath, SizeLimit};

use crate::{built_in_rules, operation, read, request};

fn sent<T: Serialize + DeserializeOwned>(value: &T) -> T {
    serde_json::from_slice(&serde_json::to_vec(value).unwrap()).unwrap()
}

fn arrives_unchanged<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: T) {
    assert_eq!(sent(&value), value);
}

fn hosts() -> Hosts {
    let route = json!({"match": "post /v1/{id}/a*b%2F//**", "verb": "deploy", "reversible": true, "kind": "ci_config",
        "params": {"id": ["a", 1, true]}, "query": {"q": "1"}, "body": {"a.b": 1}, "state": "/v1/{id}",
        "idempotency": "key", "effect": "it ships"});
    read(json!({
        "*.a.test:8443": {"access": "write", "protocol": "mcp", "environment": "staging", "credential": "key",
            "address": "[::1]:1", "private": true, "ca": "/ca.pem", "host_keys": ["ssh-ed25519 fake"],
            "mcp": {"tools": {"a*": 1}, "trust_annotations": true, "paths": ["/m"], "environment": "test"},
            "routes": [route, {"match": "* /"}]},
        "[::1]": {"inspect": false, "address": "127.0.0.1", "routes": []},
        "b.test": {},
    }))
}

#[test]
fn grants_arrive_unchanged() {
    arrives_unchanged(hosts());
    arrives_unchanged(["A.test.", "::1", "192.0.2.1"].map(|name| name.parse::<HostName>().unwrap()));
    arrives_unchanged([
        SendAs::Bearer,
        SendAs::Basic("u".into()),
        SendAs::Header("h".into()),
        SendAs::Query("q".into()),
    ]);
}

#[test]
fn a_call_and_its_decision_arrive_unchanged() {
    let body = Some(Fields::of_body(br#"{"a": [1, {"B": null}], "A": 2}"#, true).unwrap());
    let (query, content_type) = (Some("a=%ff".into()), Some("text/plain".into()));
    arrives_unchanged(Http { query, content_type, upgrades: true, body, ..request("PUT", "/a%2f%FF;x//b\\c/") });
    arrives_unchanged([
        Finding::NameMismatch { claimed: "\0".into() },
        Finding::Malformed("why".into()),
        Finding::PrivateAddress("::ffff:10.0.0.1".parse().unwrap()),
        Finding::NotHttp,
        Finding::Ssh,
        Finding::ForeignCredential("where".into()),
        Finding::TooLarge(SizeLimit::RuleBody),
    ]);
    let defines = PostAction::Defines { server: "s".into(), definition: json!({"name": "t"}) };
    arrives_unchanged([PostAction::Makes, PostAction::Remakes("1".into()), defines]);
    arrives_unchanged(SshCommand::parse(b"git-receive-pack 'my%20team/a.git'").unwrap());

    let (name, hosts) = ("b.test".parse().unwrap(), hosts());
    let operations = vec![operation("move-tag"), operation("delete-ref")];
    let call = Call { http: Some(request("POST", "/a")), operations, ..Call::new(&name, 443, &hosts, true) };
    let decision = built_in_rules(&["read-only-host"]).decide(&call);
    assert!(!decision.also.is_empty() && !decision.others.is_empty());
    arrives_unchanged(Addition::that_lifts(&decision, &call).unwrap());
    arrives_unchanged(decision);
}

#[test]
fn bounds_arrive_unchanged() {
    let remote = "https://forge.test:3000/a%2520b/c.git.git";
    let repository: Repository = remote.parse().unwrap();
    assert_eq!(Repository::from(sent(&RepositoryParts::from(repository.clone()))), repository);

    let patterns: Patterns = read(json!(["*.key", "\\!a.key", "!b.key", "./c/"]));
    let patterns = Patterns::from_texts(&patterns.texts());
    assert!(patterns.matches(Path::new("!a.key"), false) && patterns.matches(Path::new("a.key"), false));
    assert!(!patterns.matches(Path::new("b.key"), false));

    let git = json!({"protected": ["main"], "branches": ["agent/*"], "repositories": ["forge.test/a/*"]});
    let profile = read(json!({"git": git, "files": {"guarded": ["ci/"], "secret": patterns.texts()}}));
    let bounds = Bounds::new(&profile, &[remote.into()], Default::default());
    let arrived = sent(&bounds);
    assert_eq!((json!(arrived), arrived.summary()), (json!(bounds), bounds.summary()));
    assert!(arrived.protects("MAIN") && !arrived.protects("other"));
}

#[test]
fn what_its_parser_refuses_cannot_be_sent() {
    fn refuses<T: DeserializeOwned>(sound: &str, unsound: &[&str]) {
        assert!(serde_json::from_value::<T>(json!(sound)).is_ok(), "{sound}");
        for text in unsound {
            assert!(serde_json::from_value::<T>(json!(text)).is_err(), "{text}");
        }
    }
    refuses::<RequestPath>("/a", &["", "a", "/a/%2e%2e/b", "/%00"]);
    refuses::<SshPath>("a/b", &["", "a'; b", "-a", "../a"]);
    refuses::<HostName>("a.test", &["", "a.test/b", "127.1", "a.test\r\n"]);
}

#[test]
fn fields_that_no_body_could_yield_satisfy_no_condition() {
    let name = "a.test".parse().unwrap();
    let hosts = read(json!({"a.test": {"routes": [{"match": "* /", "body": {"a": "*"}}]}}));
    let is_routed = |fields| {
        let http = Some(Http { body: Some(read(fields)), ..request("GET", "/") });
        Call { http, ..Call::new(&name, 443, &hosts, true) }.is_routed()
    };
    assert!(is_routed(json!({"names": ["a"], "values": {"a": ["1"]}})));
    assert!(!is_routed(json!({"names": ["a"], "values": {}})));
    assert!(!is_routed(json!({"names": ["a"], "values": {"a": []}})));
    assert!(!is_routed(json!({"names": [], "values": {"a": ["1"]}})));
}
