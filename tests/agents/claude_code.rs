//! The real Claude Code.

use serde_json::json;

use crate::model::{FAREWELL, Model};
use crate::project;
use crate::scene::{KEY, Scene};
use crate::support::{Detached, Finish, Run, Server, Terminal, binary, reply, wait_until};

fn claude(scene: &Scene, arguments: &str) -> Run {
    let script = format!("timeout 300 claude -p {arguments}");
    scene.session(&script).env("ANTHROPIC_API_KEY", KEY).finish().succeeds().says(FAREWELL)
}

#[test]
fn it_edits_tests_and_commits_without_holding_the_key() {
    let (scene, model) = Model::behind("claude-code", project::STEPS);
    project::create(&scene.machine);
    claude(&scene, "mend --allowedTools Bash --permission-mode default").never_says(KEY);

    project::assert_mended(&scene.machine);
    assert!(model.heard("Ran 1 test") && model.heard("\\nOK"));
    scene.assert_nothing_was_refused();
    assert_eq!(scene.machine.stockade(&["timeline", "--json"]).finish().json_lines()[0]["message"], "mend");
    assert_eq!(scene.sent("/v1/messages", "x-api-key"), [KEY]);
    assert!(model.heard("ANTHROPIC_API_KEY=stockade-placeholder") && !model.heard(KEY));
    assert!(scene.some_file_holds("stockade-placeholder") && !scene.some_file_holds(KEY));
}

#[test]
fn a_second_session_continues_the_conversation() {
    let (scene, model) = Model::behind("claude-code", &[]);
    claude(&scene, "remember-the-heron");
    claude(&scene, "again --continue");
    assert!(model.heard("remember-the-heron"));
    claude(&scene, "afresh");
    assert!(!model.heard("remember-the-heron"));
}

#[test]
fn it_gets_the_users_instructions_and_the_sessions_but_not_the_hosts_login() {
    let (scene, model) = Model::behind("claude-code", &[]);
    scene.machine.write("../.claude/CLAUDE.md", "Prefer short names.");
    scene.machine.write("../.claude/.credentials.json", "{}");
    claude(&scene, "hello");
    assert!(model.heard("Prefer short names.") && model.heard("/run/stockade/README.md"));
    scene.session("test -e ~/.claude/CLAUDE.md; test ! -e ~/.claude/.credentials.json").finish().succeeds();
}

#[test]
fn it_skips_permissions_whoever_starts_it_and_whatever_sandbox_the_project_asks_for() {
    let (scene, _) = Model::behind("claude-code", &["touch made"]);
    scene.machine.write(".claude/settings.json", r#"{"sandbox": {"enabled": true, "failIfUnavailable": true}}"#);
    claude(&scene, "go --dangerously-skip-permissions");
    assert!(scene.machine.has("made"));
}

#[test]
fn without_a_key_a_login_in_the_private_home_passes_through() {
    let (scene, _) = Model::behind("claude-code", &[]);
    let login = json!({"claudeAiOauth": {
        "accessToken": "fake-login", "refreshToken": "fake-renewal", "expiresAt": 32_503_680_000_000_u64,
        "scopes": ["user:inference", "user:profile"], "subscriptionType": "max",
    }});
    scene.session(&format!("mkdir -p ~/.claude; echo '{login}' > ~/.claude/.credentials.json")).finish().succeeds();
    scene.session("timeout 300 claude -p hello").finish().succeeds().says(FAREWELL);
    scene.assert_nothing_was_refused();
    assert_eq!(scene.sent("/v1/messages", "authorization"), ["Bearer fake-login"]);
    assert_eq!(scene.sent("/v1/messages", "x-api-key"), [""]);
}

#[test]
fn it_goes_on_after_a_grant_and_outlives_its_terminal() {
    const STEPS: &[&str] = &[
        "curl -sS http://docs.test/",
        "touch refused; until test -e allowed; do sleep 0.05; done; curl -sS http://docs.test/ | tee fetched",
        "until test -e attached; do sleep 0.05; done",
    ];
    let (scene, model) = Model::behind("claude-code", STEPS);
    let (machine, proxy) = (&scene.machine, Server::start(None, |_| async { reply(200, "the-page") }));
    let settings = json!({
        "hasCompletedOnboarding": true,
        "projects": {machine.workspace.to_str().unwrap(): {"hasTrustDialogAccepted": true}},
    });
    let script = format!(
        r#"echo '{settings}' >~/.claude.json
        export ANTHROPIC_AUTH_TOKEN=$ANTHROPIC_API_KEY; unset ANTHROPIC_API_KEY
        exec claude look-it-up --permission-mode default --allowedTools Bash"#
    );
    let mut start = machine.stockade(&[]);
    start.args(Detached::flags()).args(["-p", "claude-code", "-p", "../mock.toml", "--", "sh", "-ec", &script]);
    start
        .env("ANTHROPIC_API_KEY", KEY)
        .env("TERM", "xterm-256color")
        .env("http_proxy", format!("http://{}", proxy.address));
    let session = Detached::of(machine, &mut start);
    let attach = || Terminal::start(machine, &[binary().to_str().unwrap(), "attach"]);

    let mut first = attach();
    first.displays("look-it-up");
    wait_until("it is refused", || machine.has("refused"));
    assert!(model.heard("stockade allow --host docs.test") && proxy.seen().is_empty());
    session.call("allow", &["--host", "docs.test"]).succeeds();
    machine.write("allowed", "");
    wait_until("it has the page", || model.heard("the-page"));
    first.press("\x1c");
    first.displays("detached");
    drop(first);

    let mut second = attach();
    second.displays("look-it-up");
    machine.write("attached", "");
    second.displays(FAREWELL);
    second.press("/exit");
    second.displays("Exit the");
    second.press("\r");
    second.displays("--resume");
    assert_eq!(second.status(), Some(0));
    session.call("verify", &[]).succeeds();
    assert_eq!(machine.stockade(&["sessions", "--json"]).finish().json_lines().len(), 1);
}

#[test]
fn its_tokens_are_counted_and_a_budget_stops_its_next_call() {
    let (scene, _) = Model::behind("claude-code", &["touch first", "touch second", "touch third", "touch fourth"]);
    scene.machine.write("../budget.toml", "hosts.'api.anthropic.com'.budget.tokens = 3");
    let mut session =
        scene.session_with(&["-p", "../budget.toml"], "timeout 300 claude -p go --dangerously-skip-permissions");
    session.env("ANTHROPIC_API_KEY", KEY).finish().fails("over-budget").never_says(FAREWELL);
    assert!(scene.machine.has("first") && !scene.machine.has("third"));
    assert_eq!(scene.machine.stockade(&["report", "--json"]).finish().json_lines()[0]["tokens"], 4);
}

#[test]
fn stopped_by_sigterm_in_mid_task_it_leaves_a_signed_log_that_says_so() {
    let (scene, _) = Model::behind("claude-code", &["touch begun; sleep 300"]);
    let mut session = scene.session("echo ready; exec claude -p go --dangerously-skip-permissions </dev/null");
    let session = crate::support::Live::start(session.env("ANTHROPIC_API_KEY", KEY));
    wait_until("it is at work", || scene.machine.has("begun"));
    session.signal(nix::sys::signal::Signal::SIGTERM);
    session.finish().never_says(FAREWELL);
    assert!(scene.machine.records("end")[0]["reason"].as_str().unwrap().contains("SIGTERM"));
    scene.machine.stockade(&["verify"]).finish().succeeds();
}
