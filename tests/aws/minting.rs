//! When a credential is minted, what is asked for, and where its value may go.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::identity::{export, verified};
use crate::mock::{Mock, ROLE, SECRET, TOKEN, credential, error};
use crate::support::{Finish, TestCa, reply};

const GET: &str = "call https://store.test/builds/agent/a";

#[test]
fn nothing_is_minted_until_first_use() {
    let mock = Mock::start();
    mock.inside("call https://elsewhere.test/").fails("unlisted-host");
    assert_eq!(mock.forms().len(), 0);
    mock.inside(GET).succeeds();
    assert_eq!(mock.forms().len(), 1);
}

#[test]
fn parallel_requests_share_one_mint() {
    let mock = Mock::start();
    let run = mock.inside("call --parallel --parallel-immediate 'https://store.test/[1-20]'").succeeds();
    assert_eq!(run.stdout, "KEY1 signed 0 bytes\n".repeat(20));
    assert_eq!(mock.forms().len(), 1);
}

#[test]
fn the_token_service_and_the_log_get_the_profile_s_scope() {
    let mock = Mock::start();
    let machine = &mock.machine;
    machine.write("builds.toml", machine.read("builds.toml") + "ttl = \"1h\"\naudience = \"cloud.test\"\n");
    mock.inside(GET).succeeds();
    let policy = json!({"Version": "2012-10-17", "Statement": [
        {"Effect": "Allow", "Action": ["s3:GetObject", "s3:PutObject"], "Resource": ["arn:aws:s3:::builds/agent/*"]},
    ]});
    let form = &mock.forms()[0];
    assert_eq!(
        [&form["Action"], &form["RoleArn"], &form["DurationSeconds"]],
        ["AssumeRoleWithWebIdentity", ROLE, "3600"]
    );
    assert_eq!(serde_json::from_str::<Value>(&form["Policy"]).unwrap(), policy);
    assert_eq!(machine.records("mint")[0]["scope"], json!({"role": ROLE, "policy": policy}));

    let claims = verified(&form["WebIdentityToken"], &export(machine), "cloud.test").unwrap();
    let session = claims["session"].as_str().unwrap();
    assert_eq!(form["RoleSessionName"], format!("stockade-{session}"));
    machine.stockade(&["log", session]).finish().succeeds().says("https://store.test/builds/agent/a");
}

#[test]
fn a_credential_is_replaced_within_a_session_and_never_used_past_its_end() {
    let mock = Mock::answering(|count, _| {
        credential(count, SystemTime::now() + Duration::from_secs(if count == 1 { 6 } else { 900 }))
    });
    mock.inside(&format!("for _ in $(seq 300); do {GET} >>seen; ! grep KEY2 seen || exit 0; sleep 0.2; done; exit 1"))
        .succeeds();
    let mints = mock.machine.records("mint");
    assert_eq!(mints.len(), 2);
    let end = mints[0]["expires"].as_str().unwrap().replace(['-', ':'], "");
    let mut seen = mock.store.seen();
    seen.pop();
    assert!(!seen.is_empty());
    assert!(seen.iter().all(|seen| seen.headers["x-amz-date"].to_str().unwrap()[..15] <= end[..15]), "{seen:#?}");
}

#[test]
fn a_failed_mint_gives_the_service_s_reason_and_nothing_reaches_the_store() {
    let mock = Mock::answering(|count, form| match count {
        1 => error(403, "AccessDenied", &format!("No trust in {}", form["WebIdentityToken"])),
        2 => reply(200, "<html>a captive portal</html>"),
        3 => credential(count, SystemTime::now() - Duration::from_mins(1)),
        _ => credential(count, SystemTime::now() + Duration::from_mins(15)),
    });
    let run = mock.inside(GET).fails("cannot mint the credential `builds`").says("AccessDenied: No trust in");
    run.never_says(&mock.forms()[0]["WebIdentityToken"]);
    mock.inside(GET).fails("cannot mint the credential `builds`").says("Check `endpoint`");
    mock.inside(GET).fails("Check this machine's clock");
    assert_eq!(mock.store.connections(), 0);
    mock.inside(GET).succeeds();
}

#[test]
fn a_failed_mint_names_the_setting_to_check() {
    let mock = Mock::answering(|count, _| match count {
        1 => error(400, "ValidationError", "The duration is too long"),
        2 => error(400, "MalformedPolicyDocument", "Syntax errors in policy"),
        _ => credential(count, SystemTime::now() + Duration::from_mins(15)),
    });
    mock.inside(GET).fails("`ttl`");
    mock.inside(GET).fails("`allow`");
    mock.inside(GET).succeeds();
}

#[test]
fn a_reply_that_cannot_be_parsed_is_not_quoted_to_the_sandbox() {
    let mock = Mock::answering(|count, _| match count {
        1 => reply(200, format!("<Other secret=\"{SECRET}\"><SecretAccessKey>{SECRET}</SecretAccessKey></Other>")),
        _ => credential(count, SystemTime::now() + Duration::from_mins(15)),
    });
    mock.inside(GET).fails("cannot mint").never_says(SECRET);
    mock.inside(GET).succeeds();
}

#[test]
fn a_passing_fault_of_the_token_service_is_retried() {
    let mock = Mock::answering(|count, _| match count {
        1 => error(400, "IDPCommunicationError", "The issuer did not answer"),
        2 => error(503, "ServiceUnavailable", "Try again"),
        _ => credential(count, SystemTime::now() + Duration::from_mins(15)),
    });
    mock.inside(GET).succeeds().says("KEY3 signed");
}

#[test]
fn an_untrusted_token_service_gets_no_identity_token() {
    let mock = Mock::start();
    let ca = mock.machine.read("../ca.pem");
    mock.machine.write("../ca.pem", TestCa::new().pem);
    mock.inside(GET).fails("cannot mint").says("certificate");
    assert_eq!(mock.forms().len(), 0);
    mock.machine.write("../ca.pem", ca);
    mock.inside(GET).succeeds();
}

#[test]
fn no_minted_value_appears_inside_or_in_the_state_folder() {
    let mock = Mock::start();
    let look = r#"env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline || true; grep -rs '' "$HOME" /tmp /run || true"#;
    let mut inside = mock.inside(&format!("{GET} -v; {look}")).succeeds().says("KEY1 signed").says("PLACEHOLDER");
    let mut state = mock.machine.command("grep").args(["-ra", ""]).arg(&mock.machine.state).finish().says(ROLE);
    for value in [SECRET, TOKEN, &mock.forms()[0]["WebIdentityToken"]] {
        (inside, state) = (inside.never_says(value), state.never_says(value));
    }
    inside.never_says("PRIVATE KEY");
}

#[test]
fn tags_and_a_source_identity_go_in_the_token_or_else_in_the_call() {
    let mock = Mock::start();
    let machine = &mock.machine;
    machine.write("builds.toml", machine.read("builds.toml") + "tags.team = 'tools'\nsource_identity = 'dev'\n");
    mock.inside(GET).succeeds();
    let claims = verified(&mock.forms()[0]["WebIdentityToken"], &export(machine), "sts.amazonaws.com").unwrap();
    assert_eq!(claims["https://aws.amazon.com/tags"], json!({"principal_tags": {"team": ["tools"]}}));
    assert_eq!(claims["https://aws.amazon.com/source_identity"], "dev");

    let setup = machine.stockade(&["identity", "setup", "-p", "builds.toml"]).finish().succeeds().stdout;
    let printed =
        machine.outside(&format!("aws() {{ test $2 != create-role || echo \"${{10}}\"; }}\n{setup}")).json_lines();
    let trust = &printed[0]["Statement"][0];
    assert_eq!(trust["Principal"]["Federated"], "arn:aws:iam::123456789012:oidc-provider/issuer.test");
    assert_eq!(trust["Action"], json!(["sts:AssumeRoleWithWebIdentity", "sts:TagSession", "sts:SetSourceIdentity"]));
    assert_eq!(
        trust["Condition"]["StringEquals"],
        json!({"issuer.test:aud": claims["aud"], "issuer.test:sub": claims["sub"]})
    );

    machine.write("builds.toml", machine.read("builds.toml") + "login = 'default'\nexternal_id = 'outer'\n");
    let mut doctor = machine.stockade(&["doctor", "-p", "builds.toml"]);
    doctor.envs([("AWS_ACCESS_KEY_ID", "FAKE"), ("AWS_SECRET_ACCESS_KEY", "fake")]).finish();
    let form = &mock.forms()[1];
    let sent =
        ["Action", "Tags.member.1.Key", "Tags.member.1.Value", "SourceIdentity", "ExternalId"].map(|name| &form[name]);
    assert_eq!(sent, ["AssumeRole", "team", "tools", "dev", "outer"]);
}
