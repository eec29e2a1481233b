//! The real Codex.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;

use crate::model::{FAREWELL, Model};
use crate::project;
use crate::scene::{KEY, Scene};
use crate::support::{Finish, Run};

fn in_a_project(steps: &'static [&'static str]) -> (Scene, Model) {
    let (scene, model) = Model::behind("codex", steps);
    project::create(&scene.machine);
    (scene, model)
}

fn codex(scene: &Scene, arguments: &str) -> Run {
    let script = format!("timeout 300 codex exec {arguments}");
    scene.session(&script).env("OPENAI_API_KEY", KEY).finish().succeeds().says(FAREWELL)
}

#[test]
fn it_edits_tests_and_commits_without_holding_the_key() {
    let (scene, model) = in_a_project(project::STEPS);
    codex(&scene, "mend").never_says(KEY);

    project::assert_mended(&scene.machine);
    assert!(model.heard("Ran 1 test") && model.heard("\\nOK"));
    scene.assert_nothing_was_refused();
    assert_eq!(scene.sent("/", "authorization"), [format!("Bearer {KEY}")]);
    assert!(model.heard("OPENAI_API_KEY=stockade-placeholder") && !model.heard(KEY));
    assert!(scene.some_file_holds("stockade-placeholder") && !scene.some_file_holds(KEY));
}

#[test]
fn a_second_session_continues_the_conversation() {
    let (scene, model) = in_a_project(&[]);
    codex(&scene, "remember-the-heron");
    codex(&scene, "resume --last again");
    assert!(model.heard("remember-the-heron"));
    codex(&scene, "afresh");
    assert!(!model.heard("remember-the-heron"));
}

#[test]
fn it_gets_the_users_instructions_and_the_sessions_but_not_the_hosts_login() {
    let (scene, model) = in_a_project(&[]);
    scene.machine.write("../.codex/AGENTS.md", "Prefer short names.");
    scene.machine.write("../.codex/auth.json", "{}");
    codex(&scene, "hello");
    assert!(model.heard("Prefer short names.") && model.heard("/run/stockade/README.md"));
    scene.session("test -e ~/.codex/AGENTS.md; test ! -e ~/.codex/auth.json").finish().succeeds();
}

#[test]
fn without_a_key_a_login_in_the_private_home_passes_through() {
    let (scene, _) = in_a_project(&[]);
    let account = json!({"chatgpt_plan_type": "plus", "chatgpt_account_id": "fake-account"});
    let claims = json!({"exp": 32_503_680_000_u64, "https://api.openai.com/auth": account});
    let token = format!("e30.{}.fake", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()));
    let tokens =
        json!({"id_token": token, "access_token": token, "refresh_token": "fake", "account_id": "fake-account"});
    let login = json!({"tokens": tokens, "last_refresh": "2999-01-01T00:00:00Z"});
    scene.session(&format!("mkdir -p ~/.codex; echo '{login}' > ~/.codex/auth.json")).finish().succeeds();
    scene.session("timeout 300 codex exec hello").finish().succeeds().says(FAREWELL);
    scene.assert_nothing_was_refused();
    assert_eq!(scene.sent("/backend-api/codex/responses", "authorization"), [format!("Bearer {token}")]);
}
