//! Automatic reviewers, and decision points: the real Cerbos, and a mock for what Cerbos never answers.

use std::process::Stdio;

use crate::scene::{RELEASE, REPLACE, Scene};
use crate::support::{Daemon, Finish, Server, free_port, reply};

fn with_program(script: &str, scope: &str) -> Scene {
    let scene = Scene::new(&format!(
        "[review.reviewers.bot]\ncommand = ['sh', './bot.sh']\ntimeout = '3s'\n[[review.authority]]\nreviewers = ['bot']\n{scope}"
    ));
    scene.machine.write("../bot.sh", script);
    scene
}

#[test]
fn a_program_approves_within_its_authority_and_is_not_asked_beyond_it() {
    let approve = r#"cat > ~/asked; echo '{"decision": "approve", "comment": "routine"}'"#;
    let scene = with_program(approve, "environments = ['staging']");
    scene.run(&RELEASE.replace("version", "password")).says("[201]");
    let asked: serde_json::Value = serde_json::from_str(&scene.machine.read("../asked")).unwrap();
    assert_eq!(asked["payload"]["body"], r#"{"password":"[masked: 3 characters]"}"#);
    scene.machine.stockade(&["log"]).finish().says("approved by bot, a program");

    let scene = with_program(approve, "environments = ['test']");
    scene.propose(RELEASE);
    assert!(!scene.machine.has("../asked"));
}

#[test]
fn a_program_that_fails_in_any_way_passes_the_proposal_to_a_person() {
    for (script, note) in [
        (r#"echo '{"decision": "approve"}'; echo no model >&2; exit 1"#, "no model"),
        ("echo approve", "no decision"),
        ("sleep 100", "no answer in 3s"),
        ("head -c 100000 /dev/zero", "64 KiB"),
        (r#"echo '{"decision": "pass", "comment": "too odd"}'"#, "too odd"),
    ] {
        let scene = with_program(script, "");
        let id = scene.approved(RELEASE);
        scene.review(&["show", &id]).says("bot passed it on").says(note);
        scene.review(&["execute", &id]).succeeds();
    }
}

const POLICY: &str = r#"
apiVersion: api.cerbos.dev/v1
resourcePolicy:
  version: default
  resource: host
  rules:
    - { actions: ["*"], effect: EFFECT_ALLOW, roles: [agent] }
    - actions: [deploy]
      effect: EFFECT_DENY
      roles: [agent]
      condition: { match: { expr: "!R.attr.reversible && R.attr.environment == 'staging'" } }
"#;

#[test]
fn cerbos_can_only_narrow_and_denies_when_it_is_down() {
    let port = free_port();
    let scene = Scene::new(&format!("[policy.authzen]\nendpoint = 'http://127.0.0.1:{port}'"));
    let machine = &scene.machine;
    let policies = machine.write("../policies/host.yaml", POLICY);
    let settings = [
        format!("server.httpListenAddr=127.0.0.1:{port}"),
        format!("server.grpcListenAddr=127.0.0.1:{}", free_port()),
        format!("storage.disk.directory={}", policies.parent().unwrap().display()),
        "telemetry.disabled=true".into(),
    ];
    let mut server = machine.command("cerbos");
    server.arg("server").args(settings.map(|setting| format!("--set={setting}"))).stdout(Stdio::null());
    let cerbos = Daemon::start(&mut server, machine, &[&format!("http://127.0.0.1:{port}/_cerbos/health")]);

    scene.run(&format!("{RELEASE}; get https://other.test/")).succeeds();
    assert_eq!(machine.verdicts(), ["deny decision-point", "deny unlisted-host"]);
    scene.review(&["execute", &scene.approved(REPLACE)]).succeeds();

    let id = scene.approved(REPLACE);
    drop(cerbos);
    scene.run(REPLACE).says("Rule: decision-point-failed");
    scene.review(&["execute", &id]).exits(1).says("gave no answer");
    assert_eq!((scene.state(&id), scene.effects()), ("approved".into(), 1));
}

#[test]
fn a_decision_point_gets_its_token_and_can_ask_for_review() {
    for (answer, verdict) in [
        (r#"{"decision": true}"#, "allow granted-host"),
        (r#"{"decision": true, "context": {"review": true}}"#, "review decision-point"),
        (r#"{"decision": false, "context": {"review": true}}"#, "deny decision-point"),
        (r#"{"decision": "true"}"#, "deny decision-point-failed"),
    ] {
        let point = Server::start(None, move |_| async move { reply(200, answer) });
        let scene =
            Scene::new(&format!("[policy.authzen]\nendpoint = 'http://{}'\ntoken.env = 'TOKEN'", point.address));
        scene.edit_profile("routes = [", "routes = [{ match = 'GET /' },");
        scene.session("get https://api.test/").env("TOKEN", "fake-token").finish().succeeds();
        assert_eq!(scene.machine.verdicts(), [verdict]);
        assert_eq!(point.seen()[0].headers["authorization"], "Bearer fake-token");
    }
}

#[test]
fn what_a_person_rejected_goes_back_to_a_person() {
    let scene = with_program("exit 1", "");
    let rejected = scene.propose(RELEASE);
    scene.review(&["reject", &rejected]).succeeds();
    scene.machine.write("../bot.sh", r#"echo '{"decision": "approve"}'"#);
    scene.propose(&RELEASE.replace("1.2", "1.3"));
    scene.review(&["show", &scene.propose(RELEASE)]).says(&format!("{rejected}, for the same target, is rejected"));
    scene.run(REPLACE).says("[201]");
}
