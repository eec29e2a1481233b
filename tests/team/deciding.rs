//! A session's proposal is decided at the server, and carried out once by a broker that checks for itself.

use std::process::Stdio;

use serde_json::json;

use crate::client::Client;
use crate::scene::{Fault, RELEASE, REPLACE, Scene};
use crate::support::{Finish, Machine, Run, wait_until};
use crate::team::Team;

pub fn review(machine: &Machine, arguments: &[&str]) -> Run {
    machine.stockade(&["review"]).args(arguments).args(["-p", "../profile.toml"]).finish()
}

fn approved(team: &Team, job: &Scene, script: &str) -> (String, Client) {
    let lead = team.person("lead", "release");
    job.run(script).says("[403]").says(&format!("{}/proposals/p-", team.url));
    let id = team.await_pending(&lead);
    lead.approve(&id).is(200);
    (id, lead)
}

#[test]
fn the_review_commands_decide_a_held_call_from_another_machine() {
    let (team, laptop) = (Team::start(), Machine::new());
    let (job, on_laptop) = (team.job("1m"), |arguments: &[&str]| laptop.stockade(arguments).finish());
    let held = job.session(RELEASE).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let id = team.await_pending(&team.person("dev", "shop"));
    on_laptop(&["review", "list"]).succeeds().never_says(&id);
    team.log_in(&laptop, "lead", "release");
    on_laptop(&["review", "list"]).succeeds().says(&id);
    let shown = on_laptop(&["review", "show", &id[..8]])
        .says("the workload ci (shop:job)")
        .says("group release")
        .says(r#""version": "1.2""#);
    let digest = shown.stdout.trim().rsplit(' ').next().unwrap();

    review(&job.machine, &["approve", &id, "--digest", digest]).exits(125).says("a workload cannot decide");
    on_laptop(&["review", "approve", &id, "--digest", &"0".repeat(64)]).exits(125).says("not the digest");
    assert_eq!(job.effects(), 0);
    on_laptop(&["review", "approve", &id, "--digest", digest, "--comment", "ship it"]).succeeds();
    Run::from(held.wait_with_output().unwrap()).succeeds().says("[201]").says(&format!("/proposals/{id}"));
    assert_eq!(job.effects(), 1);
    on_laptop(&["log", &id]).says("approved by lead, as group release: ship it").says("done");
    job.machine.stockade(&["verify", &id]).env("STOCKADE_PROFILE", "../profile.toml").finish().succeeds();

    on_laptop(&["logout"]).succeeds();
    on_laptop(&["review", "show", &id]).exits(125).says("there is no proposal");
}

#[test]
fn a_later_runner_executes_it_once_under_its_own_profile() {
    let team = Team::start();
    let job = team.job("0s");
    let ((id, _), later) = (approved(&team, &job, RELEASE), team.later_job(&job));
    let laptop = Machine::new();
    team.log_in(&laptop, "lead", "release");
    laptop.stockade(&["review", "execute", &id]).finish().exits(125).says("Add -p");
    review(&later, &["execute", &id]).succeeds().says("made");
    review(&later, &["execute", &id]).exits(1).says("is done");
    job.run(RELEASE).says("is pending");
    assert_eq!(job.effects(), 1);
}

#[test]
fn the_broker_checks_the_signature_the_content_and_the_target_for_itself() {
    let forgeries = [
        (
            "UPDATE proposals SET document = replace(document, '\"reviewer\":\"lead\"', '\"reviewer\":\"else\"')",
            "not signed by the team's server",
        ),
        ("UPDATE payloads SET parcel = replace('PAYLOAD', '3a35', '3a36')", "altered"),
        (
            "UPDATE proposals SET document = replace(document, 'Ships', 'Skips'); UPDATE proposals SET document = replace(document, 'staging', 'test')",
            "altered",
        ),
        ("", "has changed"),
    ];
    for (forgery, cause) in forgeries {
        let team = Team::start();
        let job = team.job("0s");
        let (id, lead) = approved(&team, &job, REPLACE);
        // The stored payload is encrypted, so a forger puts a plain one in its place.
        team.sql(
            &forgery.replace("PAYLOAD", &lead.get(&format!("/api/v1/proposals/{id}/payload")).body.replace('\'', "''")),
        );
        job.service().item += if forgery.is_empty() { " " } else { "" };
        review(&job.machine, &["execute", &id]).exits(1).says(cause);
        assert_eq!((job.effects(), &lead.proposal(&id)["state"]), (0, &json!("stale")), "{forgery}");
    }
}

#[test]
fn a_server_with_another_key_is_not_obeyed() {
    let mut team = Team::start();
    let job = team.job("0s");
    job.run("true").succeeds();
    team.stop();
    team.sql("DELETE FROM settings WHERE name = 'decision_seed'");
    team.resume();
    job.run("true").exits(125).says("now signs its decisions with the key");
    let key = team.workload("shop:job").get("/api/v1/projects/shop/rules").json()["key"].to_string();
    job.edit_profile("[server]", &format!("[server]\nkey = {key}"));
    job.run("true").succeeds();
}

#[test]
fn two_people_who_did_not_send_it_must_approve_and_must_still_have_the_authority() {
    let mut team = Team::start();
    let [sender, one, two] = ["sender", "one", "two"].map(|name| team.person(name, "release"));
    let propose = |target| {
        let mut submission = Client::submission("shop", target);
        submission["facts"]["action"]["kind"] = "iam_policy".into();
        sender.call("POST /api/v1/proposals", &submission).is(200);
        submission["id"].as_str().unwrap().to_owned()
    };
    let ids = ["a", "b"].map(propose);
    for id in &ids {
        sender.approve(id).is(403).says("and not of sender");
        assert_eq!(one.approve(id).is(200).json()["state"], "pending");
        one.approve(id).is(409).says("approved it already");
        sender.step(id, "pending", "approved").is(409);
        assert_eq!(two.approve(id).is(200).json()["state"], "approved");
    }
    assert_eq!(sender.step(&ids[0], "approved", "executing").is(200).json()["state"], "executing");
    let stricter = team.machine.read("server.toml").replace("approvals = 2", "approvals = 3");
    team.restart_with("server.toml", &stricter);
    assert_eq!(sender.step(&ids[1], "approved", "executing").is(200).json()["state"], "stale");

    let mut mixed = Client::submission("shop", "c");
    mixed["facts"]["others"] = json!([mixed["facts"]["action"]]);
    mixed["facts"]["others"][0]["kind"] = "iam_policy".into();
    sender.call("POST /api/v1/proposals", mixed).is(409).says("different reviewers");
}

#[test]
fn an_unknown_outcome_stands_out_and_blocks_its_repeat_until_a_reviewer_resolves_it() {
    let team = Team::start();
    let job = team.job("0s");
    let (id, lead) = approved(&team, &job, RELEASE);
    job.service().fault = Some(Fault::CutAfterEffect);
    job.run(RELEASE).says("is unknown");
    job.service().fault = None;
    lead.get("/").says("the outcome is unknown").says(&id);
    job.run(RELEASE).says("cannot be repeated");
    review(&job.machine, &["resolve", &id, "--done"]).exits(125).says("no authority");
    team.workload("shop:job").step(&id, "unknown", "failed").is(403);

    let form = |browser: &Client| format!("{}&choice=done&digest=&nonce=1&shown=0&comment=I+saw+it", browser.csrf());
    let dev = team.person("dev", "shop");
    dev.call(&format!("POST /proposals/{id}"), form(&dev)).is(403);
    lead.call(&format!("POST /proposals/{id}"), form(&lead)).is(303);
    lead.get(&format!("/proposals/{id}")).says("done, says lead: resolved by hand: I saw it");
    lead.get("/").never_says(&id);
    assert_eq!(job.effects(), 1);
}

#[test]
fn time_expires_a_proposal_and_makes_a_silent_claim_unknown() {
    let team = Team::start();
    let (job, lead) = (team.workload("shop:job"), team.person("lead", "release"));
    let mut brief = Client::submission("shop", "brief");
    brief["pending_seconds"] = 0.into();
    job.call("POST /api/v1/proposals", &brief).is(200);
    lead.approve(brief["id"].as_str().unwrap()).is(409).says("is expired");

    let id = job.propose("shop", "slow");
    lead.approve(&id).is(200);
    let claim = json!({"nonce": "1", "from": "approved", "to": "executing", "executing_seconds": 0});
    job.call(&format!("POST /api/v1/proposals/{id}/steps"), claim).is(200);
    wait_until("it is unknown", || lead.proposal(&id)["state"] == "unknown");
    team.workload("shop:other")
        .call("POST /api/v1/proposals", Client::submission("shop", "slow"))
        .is(409)
        .says("may have run");
    assert_eq!(job.step(&id, "executing", "done").is(200).json()["state"], "done");
}

#[test]
fn a_command_that_would_lose_work_and_a_guarded_edit_are_decided_there_too() {
    let team = Team::start();
    let (job, lead) = (team.job("0s"), team.person("lead", "release"));
    job.machine.write(".github/workflows/ci.yml", "on: push\n");
    job.machine.outside("git init -q -b work; echo a >a; git add .; git -c user.name=t -c user.email=t@example.test commit -qm a; echo b >a");
    job.run("git checkout -- a").fails("is pending");
    lead.approve(&team.await_pending(&lead)).is(200);
    job.run("git checkout -- a; echo 'on: fork' >.github/workflows/ci.yml").succeeds();
    let id = team.await_pending(&lead);
    lead.get(&format!("/proposals/{id}")).says(r#"<span class="added">+on: fork"#);
    lead.approve(&id).is(200);
    review(&team.later_job(&job), &["execute", &id]).exits(1).says("only where it was proposed");
    assert_eq!(job.machine.read(".github/workflows/ci.yml"), "on: push\n");
    review(&job.machine, &["execute", &id]).succeeds();
    assert_eq!([job.machine.read("a"), job.machine.read(".github/workflows/ci.yml")], ["a\n", "on: fork\n"]);
}

#[test]
fn a_session_holds_neither_its_token_nor_a_way_to_the_server() {
    let team = Team::start();
    let job = team.job("0s");
    team.log_in(&job.machine, "lead", "release");
    let script = format!(
        "get {}/healthz || echo unreachable; cat ../token/jwt {}/servers/*/login.json",
        team.url,
        job.machine.state.display()
    );
    job.session(&script).finish().fails("unreachable").never_says("eyJ").never_says("stockade_");
}
