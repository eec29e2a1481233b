//! Identities that a platform gives, and how they are kept from the sandbox.

use std::sync::Arc;

use jsonwebtoken::jwk::JwkSet;
use serde_json::json;

use crate::exchange::{EXCHANGE, exchange};
use crate::scene::{GET, Scene, searched};
use crate::service::{PLATFORM_ISSUER, Signer, answer};
use crate::support::{Finish, Live, reply};

const RUNNER_TOKEN: &str = "fake-runner-token";
const EVERYTHING: &str = "[env]\npass = ['ACTIONS_*', 'ID_*']";

/// The service is also a GitHub Actions runner.
fn on_platform(credential: &str, tables: &str) -> (Scene, Arc<Signer>) {
    let signer = Arc::new(Signer::new());
    let runner = Arc::clone(&signer);
    let scene = Scene::new(&format!("{credential}\n{tables}"), move |asked, books| match asked.route.as_str() {
        "GET /runner" if asked.bearer() == RUNNER_TOKEN && asked.field("api-version") == "2" => {
            answer(200, json!({"value": runner.token("job", asked.field("audience"), 300)}))
        }
        "GET /runner" => reply(401, ""),
        _ => exchange(asked, books, 600),
    });
    scene.books().issuers.push((PLATFORM_ISSUER, JwkSet { keys: vec![signer.public()] }));
    (scene, signer)
}

fn as_a_job(scene: &Scene, token: &str) -> [(&'static str, String); 3] {
    let url = format!("{}/runner?api-version=2", scene.service_url());
    [
        ("ACTIONS_ID_TOKEN_REQUEST_URL", url),
        ("ACTIONS_ID_TOKEN_REQUEST_TOKEN", token.into()),
        ("ACTIONS_RUNTIME_TOKEN", token.into()),
    ]
}

#[test]
fn a_github_actions_job_gets_a_token_for_the_audience_and_its_means_stay_outside() {
    let (scene, _) = on_platform(EXCHANGE, &format!("[identity]\nsource = 'github-actions'\n{EVERYTHING}"));
    scene.run("touch ran").exits(125).says("id-token: write");
    scene.books().secrets.extend([RUNNER_TOKEN.into(), "/runner?api-version".into()]);
    let mut session = scene.session(&searched(GET));
    session.envs(as_a_job(&scene, RUNNER_TOKEN)).env("ACTIONS_STEP_DEBUG", "true");
    scene.leaks_nothing_in(&mut session).says("welcome").says("ACTIONS_STEP_DEBUG");
    assert_eq!(scene.mint()["identity"], json!({"issuer": PLATFORM_ISSUER, "subject": "job", "audience": "sts.test"}));
}

#[test]
fn a_runner_s_variables_stay_outside_whatever_the_source() {
    let (scene, _) = on_platform(EXCHANGE, EVERYTHING);
    scene.session("env").envs(as_a_job(&scene, RUNNER_TOKEN)).finish().succeeds().never_says("ACTIONS_");
}

#[test]
fn of_several_variables_only_the_one_for_the_audience_is_sent() {
    let (scene, signer) =
        on_platform(EXCHANGE, &format!("[identity]\nsource = 'env'\nenv = ['ID_A', 'ID_B']\n{EVERYTHING}"));
    let (other, own) = (signer.token("job", "other.test", 300), signer.token("job", "sts.test", 300));
    scene.session(GET).env("ID_A", &other).finish().fails("wrong audience").says("other.test");
    scene.session(GET).env("ID_A", signer.token("job", "sts.test", -5)).finish().fails("has expired");
    scene
        .session(GET)
        .env("ID_A", "fake-not-a-jwt")
        .finish()
        .exits(125)
        .says("does not hold a JWT")
        .never_says("fake-not");
    scene.run(GET).exits(125).says("the variable ID_A or the variable ID_B");
    assert_eq!(scene.service.connections(), 0);

    scene.books().secrets.push(other.clone());
    scene
        .leaks_nothing_in(scene.session(&searched(GET)).env("ID_A", &other).env("ID_B", format!("{own}\n")))
        .says("welcome");
}

#[test]
fn a_projected_token_is_read_at_each_use_and_no_version_of_it_enters() {
    let tables = "[identity]\nsource = 'file'\nfile = 'run/tokens/token'\n[files]\nread = ['run']";
    let (scene, signer) = on_platform("kind = 'oidc'\naudience = 'api.test'", tables);
    let machine = &scene.machine;
    // As the kubelet does it.
    let project = |version: &str| {
        machine.write(format!("../run/tokens/..{version}/token"), signer.token(version, "api.test", 600));
        machine.outside(&format!(
            "cd ../run/tokens; ln -s ..{version} ..new; mv -T ..new ..data; ln -sf ..data/token token"
        ));
    };
    project("first");
    machine.write("../run/beside", "readable");
    let script = format!(
        "{GET} >/dev/null; {GET} >/dev/null; echo ready; read go; {GET}; cat ~/run/beside; ! cat ~/run/tokens/token"
    );
    let session = Live::start(&mut scene.session(&searched(&script)));
    project("second");
    let run = session.resume().succeeds().says("welcome").says("readable");
    crate::scene::assert_absent(machine, run, &scene.books().secrets);
    let subjects: Vec<_> = machine.records("mint").iter().map(|mint| mint["identity"]["subject"].clone()).collect();
    assert_eq!(subjects, ["first", "second"]);
}

#[test]
fn a_token_file_is_masked_in_the_workspace_and_when_granted_by_name() {
    for (file, grant) in [("project/id.txt", "project"), ("id.txt", "id.txt")] {
        let tables = format!("[identity]\nsource = 'file'\nfile = '{file}'\n[files]\nwrite = ['{grant}']");
        let (scene, signer) = on_platform(EXCHANGE, &tables);
        scene.machine.write(format!("../{file}"), signer.token("pod", "sts.test", 600));
        scene.works_and_leaks_nothing(&format!("{GET}; touch made; ! cat ~/{file}")).says("welcome");
    }
}

#[test]
fn one_profile_takes_the_first_source_that_is_present_and_never_moves_on() {
    let (scene, _) = on_platform(EXCHANGE, "[identity]\nsource = ['github-actions', 'file', 'local']\nfile = 'absent'");
    scene.run(GET).succeeds();
    assert_eq!(scene.mint()["identity"]["issuer"], "https://issuer.test");
    scene.session(GET).envs(as_a_job(&scene, RUNNER_TOKEN)).finish().succeeds();
    assert_eq!(scene.mint()["identity"]["issuer"], PLATFORM_ISSUER);
    scene.session(GET).envs(as_a_job(&scene, "fake-stale-token")).finish().fails("said 401");
}
