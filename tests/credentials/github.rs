//! `github-app` and `octo-sts`, with real git and `gh`.

use std::time::{Duration, SystemTime};

use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde_json::{Value, json};

use crate::scene::{GET, Scene};
use crate::service::{Asked, Books, Signer, answer};
use crate::support::{Reply, reply};

const APP: &str = "kind = 'github-app'\napp = 'Iv1.fake'\nkey = { file = 'project/app.txt' }\nendpoint = 'SERVICE'
    repositories = ['team/tool']\npermissions = { contents = 'read' }";
const OCTO: &str =
    "kind = 'octo-sts'\nendpoint = 'SERVICE'\naudience = 'octo.test'\nscope = 'team/tool'\nidentity = 'agent'";
const CLIENTS: &str = "git ls-remote https://api.test/team/tool.git; GH_HOST=api.test gh api repos/team/tool";

fn github(asked: &Asked, books: &mut Books, key: &DecodingKey) -> Reply {
    if asked.route == "DELETE /installation/token" {
        return reply(if books.revoke(asked.bearer()) { 204 } else { 401 }, "");
    }
    books.secrets.push(asked.bearer().to_owned());
    let mut validation = Validation::new(Algorithm::RS256);
    validation.set_issuer(&["Iv1.fake"]);
    let now = jsonwebtoken::get_current_timestamp();
    let is_timely =
        |claims: &Value| claims["iat"].as_u64().unwrap() <= now && claims["exp"].as_u64().unwrap() <= now + 600;
    if !jsonwebtoken::decode(asked.bearer(), key, &validation).is_ok_and(|token| is_timely(&token.claims)) {
        return answer(401, json!({"message": "A JSON web token could not be decoded"}));
    }
    match asked.route.as_str() {
        _ if asked.header("user-agent").is_empty() => reply(403, "Request forbidden by administrative rules."),
        "GET /repos/team/tool/installation" => answer(200, json!({"id": 7})),
        "POST /app/installations/7/access_tokens" if asked.json["repositories"] == json!(["tool"]) => {
            // With no permission that it knows, it grants all.
            let level = asked.json["permissions"]["contents"].as_str().unwrap_or("write");
            answer(
                201,
                json!({
                    "token": books.issue(),
                    "expires_at": humantime::format_rfc3339_seconds(SystemTime::now() + Duration::from_hours(1)).to_string(),
                    "permissions": {"contents": level, "metadata": "read"},
                    "repository_selection": "selected",
                }),
            )
        }
        "POST /app/installations/7/access_tokens" => {
            answer(422, json!({"message": "There is at least one repository that does not exist or is not accessible"}))
        }
        _ => answer(404, json!({"message": "Not Found"})),
    }
}

fn app(credential: &str) -> Scene {
    let signer = Signer::new();
    let key = DecodingKey::from_jwk(&signer.public()).unwrap();
    let scene = Scene::new(credential, move |asked, books| github(asked, books, &key));
    scene.machine.write("app.txt", signer.pem.replace('\n', "\r\n"));
    scene.books().secrets.push(signer.pem.lines().nth(5).unwrap().to_owned());
    scene
}

#[test]
fn one_app_token_serves_git_and_gh_and_is_revoked_at_the_end() {
    let scene = app(APP);
    scene.works_and_leaks_nothing(CLIENTS).says("refs/heads/main").says("welcome");
    let routes =
        ["GET /repos/team/tool/installation", "POST /app/installations/7/access_tokens", "DELETE /installation/token"];
    assert_eq!(scene.routes(), routes);
    assert_eq!(scene.books().asked[1].json, json!({"repositories": ["tool"], "permissions": {"contents": "read"}}));
    assert_eq!(scene.mint()["scope"], json!({"repositories": ["team/tool"], "permissions": {"contents": "read"}}));
    assert!(scene.books().valid.is_empty());
}

#[test]
fn github_s_refusals_are_passed_on_and_not_retried() {
    let scene = app(&format!("{APP}\ninstallation = 7").replace("team/tool", "other"));
    scene.run(GET).fails("422: There is at least one repository");
    scene.machine.write("app.txt", Signer::new().pem);
    scene.run(GET).fails("could not be decoded").says("`key` belongs to `app`");
    assert_eq!(scene.routes().len(), 2);
    scene.machine.write("app.txt", "fake-token");
    scene.run("true").exits(125).says("not an RSA private key").never_says("fake-token");
}

#[test]
fn a_token_wider_than_was_asked_for_is_revoked_unused() {
    let scene = app(&APP.replace("contents", "source_code"));
    scene.run(GET).fails("granted more than was asked for");
    assert_eq!(scene.routes().last().unwrap(), "DELETE /installation/token");
    assert_eq!((scene.api.connections(), scene.books().valid.len()), (0, 0));
}

#[test]
fn an_octo_sts_token_serves_git_and_gh_and_is_revoked_at_its_own_github() {
    let scene = Scene::new(OCTO, |asked, books| match books.verify(asked.bearer(), "octo.test") {
        Err(what) => answer(403, json!({"code": 7, "message": format!("trust policy: {what} did not match")})),
        Ok(_)
            if asked.route == "GET /sts/exchange"
                && [asked.field("scope"), asked.field("identity")] == ["team/tool", "agent"] =>
        {
            answer(200, json!({"token": books.issue()}))
        }
        Ok(_) => answer(404, json!({"code": 5, "message": "unable to find trust policy"})),
    });
    scene.works_and_leaks_nothing(CLIENTS).says("refs/heads/main").says("welcome");
    assert!(scene.books().valid.is_empty());

    scene.machine.outside(&scene.stockade(&["identity", "setup"]).succeeds().stdout);
    assert!(
        scene
            .machine
            .read(".github/chainguard/agent.sts.yaml")
            .starts_with("issuer: \"https://issuer.test\"\nsubject: \"user:")
    );
    scene.set_credential(&OCTO.replace("agent", "other"));
    scene.run(GET).fails("unable to find trust policy");
}
