//! Chromium, with Gitea as the login provider. `$STOCKADE_SCREENSHOTS` names a folder to keep what it saw.

use std::process::Stdio;

use serde_json::json;

use crate::client::Client;
use crate::scene::REPLACE;
use crate::support::{Finish, Live, Machine, Run, start_gitea_on_loopback};
use crate::team::Team;

#[test]
fn a_held_deploy_is_approved_in_a_browser_and_runs_once() {
    let mut team = Team::prepare(Machine::new(), "ca = '../ca.pem'", "");
    let (gitea, [token, _]) = start_gitea_on_loopback(&team.machine);
    gitea.call(&token, "POST /orgs", r#"{"username": "release"}"#);
    let application = json!({"name": "Stockade", "confidential_client": true, "redirect_uris": [format!("{}/login/callback", team.url)]});
    let client = gitea.call(&token, "POST /user/applications/oauth2", &application.to_string());
    team.machine.write("secret", client["client_secret"].as_str().unwrap());
    let login = format!(
        "\n[login]\nissuer = 'https://127.0.0.1:{}'\nclient_id = {}\nclient_secret.file = 'secret'",
        gitea.port, client["client_id"]
    );
    team.machine.write("server.toml", team.machine.read("server.toml") + &login);
    team.resume();

    let mut hostile = Client::submission("shop", "<img src=x onerror=alert(1)>\u{202e}");
    hostile["facts"]["effect"] = "<script>alert(2)</script>".into();
    team.workload("shop:other").call("POST /api/v1/proposals", &hostile).is(200);
    team.machine.write("browser.js", include_str!("browser.js"));
    let (shots, mut node) = (team.machine.folder("shots"), team.machine.command("node"));
    let browser = Live::start(
        node.args(["browser.js", &team.url]).env("NODE_PATH", std::env::var("STOCKADE_TEST_MODULES").unwrap()),
    );

    let job = team.job("1m");
    let script =
        format!("{REPLACE} -H 'Stockade-Reason: The load test passed with five replicas.'; get https://paste.test/");
    let held = job.session(&script).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let seen = browser.finish().succeeds();
    Run::from(held.wait_with_output().unwrap()).succeeds().says("[201]");
    assert_eq!(job.service().effects, [r#"PUT /items/a {"name":"a","replicas":5}"#]);
    seen.says("approved by dev, as group release: Checked the dashboard.");
    if let Some(folder) = std::env::var_os("STOCKADE_SCREENSHOTS") {
        std::process::Command::new("cp").arg("-rT").arg(shots).arg(folder).finish().succeeds();
    }

    let begun = team.stranger().call("GET /login?next=//evil.test", "").is(303).says("code_challenge_method=S256");
    let browser = team.stranger().with(&format!("Cookie: {}", begun.between("set-cookie: ", ';')));
    browser.call("GET /login/callback?code=a&state=other", "").is(403).says("not begun in this browser");
}
