//! The path that skips Cedar gives Cedar's whole decision, and takes every plain call that Cedar allows.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use profiles::{ResourceKind, Review, Verb};
use serde_json::{Value, json};
use stockade_policy::{Call, Command, Decision, Finding, LocalCall, Rules, Verdict, WatchFinding, fast_path};

use crate::{built_in_rules, operation, read, request};

/// Each way to take one item of each list.
fn combinations<const N: usize>(lists: [Value; N]) -> impl Iterator<Item = [Value; N]> {
    let lists = lists.map(read::<Vec<Value>>);
    (0..lists.iter().map(Vec::len).product()).map(move |mut case: usize| {
        lists.each_ref().map(|list| {
            let item = list[case % list.len()].clone();
            case /= list.len();
            item
        })
    })
}

/// From the profile's schema, so that a new verb, kind or environment is covered once it exists.
fn every(name: &str) -> Value {
    let definition = &profiles::schema()["$defs"][name];
    let documented = || definition["oneOf"].as_array().unwrap().iter().map(|one| one["const"].clone()).collect();
    definition.get("enum").cloned().unwrap_or_else(documented)
}

fn allowed(decision: Decision) -> Option<Decision> {
    Some(decision).filter(|decision| decision.verdict == Verdict::Allow)
}

/// With no `ask` list, with the longest, and with each of its rules alone.
fn rules_for_each_ask_list() -> Vec<Rules> {
    [&[][..], &Review::ASKABLE].into_iter().chain(Review::ASKABLE.chunks(1)).map(built_in_rules).collect()
}

#[test]
fn a_request_skips_cedar_exactly_when_cedar_would_allow_it() {
    let name = "api.test".parse().unwrap();
    let all_rules = [built_in_rules(&[]), built_in_rules(&Review::ASKABLE)];
    for [access, environment, credential, routes, tls, method, is_faulty] in combinations([
        json!(["read", "write"]),
        every("Environment"),
        json!([null, "key"]),
        json!([null, [{"match": "* /b"}], [{"match": "* /a", "reversible": true}], [{"match": "* /a", "verb": "deploy"}],
            [{"match": "* /a", "kind": "secret"}], [{"match": "* /a", "verb": "read"}]]),
        json!([true, false]),
        json!([null, "GET", "POST", "DELETE"]),
        json!([true, false]),
    ]) {
        let host = json!({"access": access, "environment": environment, "credential": credential, "routes": routes});
        let hosts = read(json!({"api.test": host}));
        let http = method.as_str().map(|method| request(method, "/a"));
        let finding = (is_faulty == true).then_some(Finding::NotHttp);
        let call = Call { http, finding, ..Call::new(&name, 443, &hosts, tls == true) };
        for rules in &all_rules {
            assert_eq!(fast_path::decide(&call), allowed(rules.decide(&call)), "{host} {tls} {method}");
        }
    }
}

#[test]
fn a_command_skips_cedar_exactly_when_cedar_would_allow_it() {
    let all_rules = rules_for_each_ask_list();
    let mut skipped = 0;
    for [verb, kind, environment, tier, branch, reversible, own] in combinations([
        every("Verb"),
        every("ResourceKind"),
        every("Environment"),
        json!([0, 1, 2, 3]),
        json!([null, "main"]),
        json!([true, false]),
        json!([true, false]),
    ]) {
        let action = read(json!({"verb": verb, "kind": kind, "resource": "tool a", "environment": environment,
            "branch": branch, "reversible": reversible, "own": own, "tier": tier}));
        let command = vec!["tool".into(), "a".into()];
        let local = LocalCall { action, finding: None, command, remedy: "unused".into(), operation: None };
        if local.action.kind == ResourceKind::Command {
            for rules in &all_rules {
                assert_eq!(fast_path::decide_local(&local), allowed(rules.decide_local(&local)), "{local:?}");
            }
        } else {
            assert_eq!(fast_path::decide_local(&local), None, "{local:?}");
        }
        skipped += usize::from(fast_path::decide_local(&local).is_some());

        for finding in WatchFinding::ALL.iter().cloned().chain([WatchFinding::Unrecognized("new".into())]) {
            assert_eq!(fast_path::decide_local(&local.clone().found(finding, "")), None, "{local:?}");
        }
        let with_operation = LocalCall { operation: Some(operation("").into()), ..local };
        assert_eq!(fast_path::decide_local(&with_operation), None, "{with_operation:?}");
    }
    assert!(skipped > 0);
}

#[test]
fn a_derived_command_skips_cedar_exactly_when_cedar_would_allow_it() {
    let lines = "ls -l; cat .env; true; make test; sh -c x; python3 -m pip install a==1; rm a; rm -rf /; find . -delete; \
        shred a; mv a b; git status; git commit -m x; git reset --hard; git clean -fd; git checkout .; git stash drop; \
        git rebase main; git push --force; git branch -D a; git-reset --hard; busybox rm -r a; npm install a@1; \
        npm publish; cargo publish; terraform plan; terraform apply; terraform destroy; kubectl get pods; \
        kubectl apply -f a; helm upgrade a b; docker push a";
    let all_rules = rules_for_each_ask_list();
    let mut seen = BTreeSet::new();
    for line in lines.split("; ") {
        let words: Vec<_> = line.split(' ').map(OsString::from).collect();
        let program = Path::new("/bin").join(&words[0]);
        let local = Command::derive(&program, &program, &words).local();
        let decision = fast_path::decide_local(&local);
        for rules in &all_rules {
            assert_eq!(decision, allowed(rules.decide_local(&local)), "{line}");
        }
        seen.insert((local.action.verb, decision.is_some()));
    }
    for case in [(Verb::Read, true), (Verb::Execute, true), (Verb::Delete, true), (Verb::Deploy, false)] {
        assert!(seen.contains(&case), "{case:?}");
    }
}
