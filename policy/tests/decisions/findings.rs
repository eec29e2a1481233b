//! The enums agree with `rules/default.cedar`, and no finding passes unless its rule has spoken.

use std::collections::BTreeSet;

use profiles::{Environment, ResourceKind, Review, Verb};
use serde_json::json;
use stockade_policy::{
    BUILT_IN_RULES, Call, Decision, LocalCall, Operation, OperationFinding, RuleId, Verdict, WatchFinding,
};

use crate::{built_in_rules, operation, read, request, stored_operation};

fn quoted_after(start: &str) -> Vec<&'static str> {
    BUILT_IN_RULES.split(start).skip(1).filter_map(|rest| rest.split('"').nth(1)).collect()
}

fn command(finding: &str) -> LocalCall {
    let mut stored = json!(LocalCall::new(Verb::Write, ResourceKind::Command, "tool".into(), 1));
    stored["finding"] = finding.into();
    read(stored)
}

fn decide_request(operation: Operation, routes: serde_json::Value) -> Decision {
    let name = "api.test".parse().unwrap();
    let hosts = read(json!({"api.test": {"access": "write", "routes": routes}}));
    let call = Call::new(&name, 443, &hosts, true);
    built_in_rules(&[]).decide(&Call { http: Some(request("POST", "/a")), operations: vec![operation], ..call })
}

#[test]
fn the_enums_and_the_built_in_rules_agree() {
    assert_eq!(Vec::from_iter(RuleId::BUILT_IN.iter().map(RuleId::as_str)), quoted_after("@id("));
    assert!(Review::ASKABLE.iter().all(|id| RuleId::BUILT_IN.contains(&RuleId::from(*id))));

    let in_operations: BTreeSet<_> = OperationFinding::ALL.iter().map(OperationFinding::as_str).collect();
    assert_eq!(in_operations, BTreeSet::from_iter(quoted_after("operation.finding ==")));
    // That rule goes by the action's kind, which the watch sets along with the finding.
    let by_kind = [WatchFinding::ChangeControls.as_str()];
    let in_watch: BTreeSet<_> = WatchFinding::ALL.iter().map(WatchFinding::as_str).collect();
    assert_eq!(in_watch, quoted_after("watch.finding ==").into_iter().chain(by_kind).collect());
}

#[test]
fn each_finding_is_decided_by_its_own_rule() {
    for finding in OperationFinding::ALL {
        let decision = decide_request(operation(finding.as_str()), json!(null));
        assert_eq!(Some(&decision.rule), finding.rule());
        assert_ne!(decision.verdict, Verdict::Allow);
    }
    for finding in WatchFinding::ALL {
        let mut local = command(finding.as_str());
        if *finding == WatchFinding::ChangeControls {
            local.action.kind = ResourceKind::CiConfig;
        }
        let decision = built_in_rules(&[]).decide_local(&local);
        assert_eq!(Some(&decision.rule), finding.rule());
        assert_ne!(decision.verdict, Verdict::Allow);
    }
}

#[test]
fn a_finding_that_no_rule_names_is_denied() {
    let rules = built_in_rules(&Review::ASKABLE);
    let decisions = |finding: &str| {
        let mut deploy = command(finding);
        deploy.action.verb = Verb::Deploy;
        let mut secret = operation(finding);
        (secret.action.verb, secret.action.kind) = (Verb::Read, ResourceKind::Secret);
        let classed = decide_request(secret, json!([{"match": "* /a", "kind": "host"}]));
        [
            rules.decide_local(&command(finding)),
            rules.decide_local(&LocalCall::of_operation(operation(finding), Environment::Local)),
            decide_request(operation(finding), json!(null)),
            classed,
            rules.decide_local(&deploy),
        ]
        .map(|decision| decision.verdict)
    };
    assert_eq!(decisions(""), [Verdict::Allow, Verdict::Allow, Verdict::Allow, Verdict::Allow, Verdict::Review]);
    for finding in ["from-a-later-version", "deploy", "in-session", "granted-host", "change-controls"] {
        assert_eq!(decisions(finding), [Verdict::Deny; 5], "{finding}");
    }
    assert_eq!(rules.decide_local(&command("force-push")).rule, RuleId::NoRule);
}

#[test]
fn a_route_still_classes_an_unknown_write() {
    let verdict = |routes| decide_request(operation("unknown-write"), routes).verdict;
    assert_eq!(verdict(json!([{"match": "* /a"}])), Verdict::Review);
    assert_eq!(verdict(json!([{"match": "* /a", "verb": "write"}])), Verdict::Allow);
}

#[test]
fn ids_are_stored_as_their_text_whether_known_or_not() {
    for id in ["", "force-push", "lost-work", "from-a-later-version"] {
        assert_eq!(json!(operation(id)), stored_operation(id));
        assert_eq!(operation(id).finding_id(), id);
        assert_eq!(json!(command(id))["finding"], id);
    }
    for (text, id) in [
        ("force-push", RuleId::ForcePush),
        ("read-state", RuleId::ReadState),
        ("ours#2", RuleId::Custom("ours#2".into())),
    ] {
        assert_eq!(json!(id), text);
        assert_eq!(read::<RuleId>(json!(text)), id);
    }
}
