//! The project's rules as a decision point.

use serde_json::{Value, json};

use crate::team::Team;

pub fn question(verb: &str, properties: Value) -> Value {
    json!({
        "subject": {"type": "user", "id": "dev"},
        "action": {"name": verb},
        "resource": {"type": "host", "id": "https://api.test//admin/users", "properties": properties},
        "context": {"project": "shop"},
    })
}

fn team() -> Team {
    let mut team = Team::start();
    let rule = r#"@id("no-admin") @why("Not for agents.") forbid (principal, action == Action::"write", resource)
        when { principal.user == "dev" && context has http && context.http.path like "/admin/*" };"#;
    team.restart_with("shop.cedar", rule);
    team
}

#[test]
fn one_evaluation_gives_the_rule_and_review_is_no_yes_to_a_plain_client() {
    let team = team();
    let job = team.workload("shop:job").with("X-Request-ID: r-1");
    let ask = |question: Value| {
        let answer = job.call("POST /access/v1/evaluation", question).is(200).says("x-request-id: r-1").json();
        format!(
            "{} {} {}",
            answer["decision"],
            answer["context"]["review"],
            answer["context"]["rule"].as_str().unwrap_or("-")
        )
    };
    assert_eq!(ask(question("read", json!({"method": "GET"}))), "true false granted-host");
    assert_eq!(ask(question("write", json!({"method": "PUT"}))), "false false no-admin");
    assert_eq!(ask(question("write", json!({}))), "false false no-admin");
    assert_eq!(ask(question("delete", json!({"environment": "production"}))), "false false irreversible-in-production");
    assert_eq!(ask(question("dance", json!({}))), "false null -");
    let mut deploy = question("deploy", json!({}));
    assert_eq!(ask(deploy.clone()), "false true deploy");
    deploy["context"] = json!({"reviews": true});
    assert_eq!(ask(deploy), "true true deploy");
    job.call("POST /access/v1/evaluation", json!({"action": {"name": "read"}})).is(400).says("subject");
    team.stranger().call("GET /access/v1/evaluation", "").is(401);
    job.call("GET /access/v1/evaluation", "").is(405).says("message");
    job.call("GET /api/v1/proposals?state=nope", "").is(400).says("\"message\"");
    let metadata = team.stranger().get("/.well-known/authzen-configuration").json();
    assert_eq!(metadata["access_evaluations_endpoint"], format!("{}/access/v1/evaluations", team.url));
}

#[test]
fn a_batch_takes_defaults_and_stops_as_it_is_told() {
    let team = team();
    let (job, mut batch) = (team.workload("shop:job"), question("read", json!({"method": "PUT"})));
    batch["evaluations"] = json!([{"action": {"name": "write"}}, {}, {"subject": 1}, {}]);
    for (semantic, decisions) in [
        ("execute_all", &[false, true, false, true][..]),
        ("deny_on_first_deny", &[false]),
        ("permit_on_first_permit", &[false, true]),
    ] {
        batch["options"] = json!({"evaluations_semantic": semantic});
        let answers = job.call("POST /access/v1/evaluations", &batch).is(200).json();
        assert_eq!(
            answers["evaluations"].as_array().unwrap().iter().map(|one| one["decision"] == true).collect::<Vec<_>>(),
            decisions
        );
    }
    batch["evaluations"] = vec![json!({}); 101].into();
    job.call("POST /access/v1/evaluations", &batch).is(413);
}

#[test]
fn a_gate_can_use_it_as_its_decision_point() {
    let mut team = Team::start();
    team.restart_with("shop.cedar", r#"@id("a") @why("Not that one.") forbid (principal, action, resource) when { resource.name like "https:*/items/b" };"#);
    let scene =
        crate::scene::Scene::new(&format!("[policy.authzen]\nendpoint = '{}'\ntoken.file = 'token/jwt'", team.url));
    team.enlist(&scene.machine);
    scene.run("get https://api.test/items/b").says("Not that one.");
    scene.run("get https://api.test/items/a").says("is pending");
}
