//! A subscription that the user is logged in to on the host serves every repository, and its tokens stay outside.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use crate::model::{FAREWELL, Model, RENEWED};
use crate::project;
use crate::scene::{KEY, Scene};
use crate::support::Finish;

const NEVER: u64 = 32_503_680_000;

fn claude_login(expires: u64) -> String {
    let scopes = ["user:inference", "user:profile"];
    json!({"claudeAiOauth": {"accessToken": "fake-login", "refreshToken": "fake-renewal", "expiresAt": expires * 1000, "scopes": scopes}, "other": 1})
        .to_string()
}

fn codex_login(expires: u64) -> (String, String) {
    let claims = json!({"exp": expires, "https://api.openai.com/auth": {"chatgpt_plan_type": "plus", "chatgpt_account_id": "fake-account"}});
    let token = format!("e30.{}.fake-login", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()));
    let tokens = json!({"id_token": token, "access_token": token, "refresh_token": "fake-renewal", "account_id": "fake-account"});
    (json!({"tokens": tokens, "last_refresh": "2001-01-01T00:00:00Z"}).to_string(), token)
}

fn assert_no_token_is_inside(scene: &Scene) {
    let search = "! grep -rs -e fake-logi[n] -e fake-renewa[l] -e fake-renewe[d] ~ /run /proc/self/environ";
    scene.session(search).finish().succeeds();
}

#[test]
fn claude_code_uses_the_hosts_login_unless_there_is_a_key() {
    let (scene, _) = Model::behind("claude-code", &[]);
    scene.machine.write("../.claude/.credentials.json", claude_login(NEVER));
    scene
        .session("timeout 300 claude -p hello")
        .current_dir(scene.machine.folder("../other"))
        .finish()
        .succeeds()
        .says(FAREWELL);
    assert_eq!(scene.sent("/v1/messages", "authorization"), ["Bearer fake-login"]);
    assert_no_token_is_inside(&scene);
    let mut with_key = scene.session("env");
    with_key.env("ANTHROPIC_API_KEY", KEY).finish().says("ANTHROPIC_API_KEY=").never_says("OAUTH");
    scene.session_with(&["--read", "../.claude"], "cat ~/.claude/.credentials.json").finish().never_says("fake-login");
}

#[test]
fn codex_uses_the_hosts_login_and_gets_its_own_back_without_it() {
    let (scene, _) = Model::behind("codex", &[]);
    let (login, token) = codex_login(NEVER);
    project::create(&scene.machine);
    scene.session("echo own > ~/.codex/auth.json").finish().succeeds();
    scene.machine.write("../.codex/auth.json", login);
    scene.session("timeout 300 codex exec hello").finish().succeeds().says(FAREWELL);
    scene.assert_nothing_was_refused();
    assert_eq!(scene.sent("/backend-api/codex/responses", "authorization"), [format!("Bearer {token}")]);
    assert_no_token_is_inside(&scene);
    scene.machine.outside("rm ~/.codex/auth.json");
    scene.session("cat ~/.codex/auth.json").finish().says("own");
}

#[test]
fn an_expired_login_is_renewed_just_as_the_agent_itself_does_it() {
    for (profile, file, login, command, target) in [
        ("claude-code", ".claude/.credentials.json", claude_login(1), "claude -p hello", "/v1/messages"),
        ("codex", ".codex/auth.json", codex_login(1).0, "codex exec hello", "/backend-api/codex/responses"),
    ] {
        let (scene, model) = Model::behind(profile, &[]);
        project::create(&scene.machine);
        scene.session(&format!("echo '{login}' > ~/{file}; timeout 300 {command}; rm ~/{file}")).finish().succeeds();
        scene.machine.write(format!("../{file}"), login);
        scene.session(&format!("timeout 300 {command}")).finish().succeeds().says(FAREWELL);

        let renewals = model.renewals();
        let (own, brokered) = (renewals.first().unwrap(), renewals.last().unwrap());
        let essence =
            |(url, body): &(String, Value)| json!([url, body["grant_type"], body["client_id"], body["refresh_token"]]);
        assert!(renewals.len() > 1);
        assert_eq!(essence(own), essence(brokered));
        assert_eq!(scene.sent(target, "authorization").last().unwrap(), &format!("Bearer {RENEWED}"));
        let stored = scene.machine.read(format!("../{file}"));
        assert!(stored.contains("fake-renewal-2") && stored.contains(RENEWED), "{stored}");
        assert_no_token_is_inside(&scene);
    }
}

#[test]
fn a_login_that_cannot_be_renewed_names_the_command() {
    let (scene, _) = Model::behind("claude-code", &[]);
    let spent = claude_login(1).replace("fake-renewal", "fake-spent");
    scene.machine.write("../.claude/.credentials.json", &spent);
    let run = scene.session("curl -f -X POST https://api.anthropic.com/v1/messages").finish();
    run.fails("`claude auth login`").never_says("fake-spent");
    assert_eq!(
        scene.machine.outside("ls -A ~/.claude; cat ~/.claude/.credentials.json").stdout,
        format!(".credentials.json\n{spent}")
    );
}
