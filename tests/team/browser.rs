//! Chromium, with Gitea as the login provider. `$STOCKADE_SCREENSHOTS` names a folder to keep what it saw.

use std::path::Path;
use std::process::Stdio;

use serde_json::json;

use crate::client::Client;
use crate::scene::{RELEASE, REPLACE};
use crate::support::{Finish, Live, Machine, Run, TestCa, free_port, start_gitea_on_loopback};
use crate::team::Team;

fn keep(shots: &Path) {
    if let Some(folder) = std::env::var_os("STOCKADE_SCREENSHOTS") {
        std::process::Command::new("cp").arg("-rT").arg(shots).arg(folder).finish().succeeds();
    }
}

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
    keep(&shots);

    let begun = team.stranger().call("GET /login?next=//evil.test", "").is(303).says("code_challenge_method=S256");
    let browser = team.stranger().with(&format!("Cookie: {}", begun.between("set-cookie: ", ';')));
    browser.call("GET /login/callback?code=a&state=other", "").is(403).says("not begun in this browser");
}

#[test]
fn behind_a_proxy_with_tls_a_lead_finds_a_session_and_stops_it() {
    let (url, ca) = (format!("https://127.0.0.1:{}", free_port()), TestCa::new());
    let top = format!("url = '{url}'\nbehind_proxy = true");
    let mut team = Team { url, ..Team::prepare(Machine::new(), &top, "") };
    let (certificate, key) = ca.issue(&["127.0.0.1"]);
    team.machine.write("proxy.pem", certificate.pem() + &key.serialize_pem());
    team.machine.write("console.js", include_str!("console.js"));
    team.resume();
    let link = team.operate(&[
        "link",
        "maximiliane.featherstonehaugh-cholmondeley@platform-engineering.example.test",
        "--group",
        "release",
    ]);
    let (shots, mut node) = (team.machine.folder("shots"), team.machine.command("node"));
    node.args(["console.js", &link, &team.port.to_string()])
        .env("NODE_PATH", std::env::var("STOCKADE_TEST_MODULES").unwrap());
    let browser = Live::start(&mut node);

    let job = team.job("0s");
    job.machine.write("../proxy.pem", &ca.pem);
    job.edit_profile("[server]", "[server]\nca = 'proxy.pem'");
    job.machine.inside(&["-p", "../profile.toml", "--audit"], "curl -s -d x https://api.test/unrouted").succeeds();
    let long = format!("https://paste.test/{}", "a-very-long-path-".repeat(20));
    let script = format!("{RELEASE}; get '{long}[1-125]' >/dev/null; echo ready >&3; read go # needle");
    let session = Live::start(&mut job.session(&format!("exec 3>&1 >/dev/null; {script}")));
    let seen = browser.resume();
    keep(&shots);
    seen.succeeds();
    session.finish().says("stopped by maximiliane").says("It pastes things.");
}
