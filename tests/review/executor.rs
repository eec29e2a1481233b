//! The executor as a boundary of its own. It is called both ways: by `review execute`, and by a retry.

use crate::scene::{Fault, RELEASE, REPLACE, Scene};
use crate::support::{Finish, Live, wait_until};

/// `spoil` acts between the approval and its use.
#[track_caller]
fn is_stale_after(spoil: impl Fn(&Scene), reason: &str) {
    for by_retry in [false, true] {
        let scene = Scene::new("[policy]\nfiles = []\n[review]\nauthority = []");
        let session = Live::start(&mut scene.session(&format!("{REPLACE} >&2; echo ready; read go; {REPLACE}")));
        let id = scene.latest();
        scene.approve(&id, &[]).succeeds();
        spoil(&scene);
        let run = if by_retry { session.resume() } else { scene.review(&["execute", &id]).exits(1) };
        run.says("is stale").says(reason);
        assert_eq!((scene.state(&id), scene.effects()), ("stale".into(), 0));
    }
}

fn tamper(sql: &str) -> impl Fn(&Scene) {
    move |scene| assert!(scene.store().execute(sql, []).unwrap() > 0)
}

fn add_rule(marks: &'static str) -> impl Fn(&Scene) {
    move |scene| {
        let rule = r#"forbid (principal, action == Action::"deploy", resource) when { context has http && context.http.body.hasTag("replicas") };"#;
        scene.machine.write("../new.cedar", format!(r#"@id("freeze") @why("A freeze.") {marks} {rule}"#));
        scene.edit_profile("files = []", "files = ['new.cedar']");
    }
}

#[test]
fn an_approved_proposal_runs_after_its_session_and_only_once() {
    let scene = Scene::new("");
    let id = scene.propose(REPLACE);
    scene.review(&["execute", &id]).exits(1).says("is pending");
    scene.approve(&id, &[]).succeeds();
    let mut racers =
        [0; 4].map(|_| scene.machine.stockade(&["review", "execute", &id]).current_dir("/").spawn().unwrap());
    assert_eq!(racers.iter_mut().map(|racer| racer.wait().unwrap()).filter(|status| status.success()).count(), 1);
    scene.review(&["execute", &id]).exits(1).says("is done");
    assert_eq!(scene.service().effects, [r#"PUT /items/a {"name":"a","replicas":5}"#]);

    let story = scene.machine.stockade(&["log", &id]).finish().succeeds().never_says("fake-").stdout;
    let order =
        ["review  PUT", "approved by", "executing in", "rule approved, credential api", "done: the server said 201"];
    assert!(order.map(|text| story.find(text).unwrap()).is_sorted() && story.contains("reply: {\"made\""), "{story}");
}

#[test]
fn an_altered_payload_or_target_never_runs() {
    is_stale_after(tamper("UPDATE payloads SET body = CAST('{}' AS BLOB)"), "was altered");
    is_stale_after(tamper("UPDATE payloads SET head = replace(head, '/items/a', '/items/b')"), "was altered");
    is_stale_after(tamper("UPDATE proposals SET facts = replace(facts, 'deploy: one', 'harmless')"), "was altered");
}

#[test]
fn an_approval_with_no_decision_or_by_the_wrong_reviewer_never_runs() {
    is_stale_after(tamper("DELETE FROM steps WHERE step LIKE '%ruling%'"), "lack the authority");
    is_stale_after(
        tamper("UPDATE steps SET step = json_replace(step, '$.ruling.proof.user', 'guest')"),
        "lack the authority",
    );
    is_stale_after(
        tamper("UPDATE steps SET step = json_replace(step, '$.ruling.digest', '0')"),
        "did not approve this",
    );
    is_stale_after(
        |scene| scene.edit_profile("authority = []", "authority = [{ reviewers = ['lead'] }]"),
        "approval of lead",
    );
}

#[test]
fn a_rule_or_grant_that_was_tightened_since_stops_it() {
    is_stale_after(add_rule(""), "`freeze` now denies it");
    is_stale_after(add_rule("@review"), "`freeze` now asks");
    is_stale_after(|scene| scene.edit_profile("* /items", "* /things"), "`no-route` now denies");
    is_stale_after(|scene| scene.edit_profile("'staging'", "'production'"), "environment");
    is_stale_after(|scene| scene.edit_profile("'static',", "'static', send.header = 'x-key',"), "credential");
}

#[test]
fn a_target_that_has_changed_stops_it() {
    is_stale_after(|scene| scene.service().item = r#"{"name":"a","replicas":3}"#.into(), "content differs in replicas");

    // Between the last read and the write.
    let scene = Scene::new("");
    let id = scene.approved(REPLACE);
    scene.service().fault = Some(Fault::Race);
    scene.run(REPLACE).says("[412]");
    assert_eq!((scene.state(&id), scene.effects()), ("stale".into(), 0));
}

#[test]
fn an_approval_does_not_serve_another_workspace() {
    let scene = Scene::new("");
    let id = scene.approved(RELEASE);
    let script = format!("{RELEASE}; get stockade.internal/proposals/{id}");
    scene.session(&script).current_dir(scene.machine.folder("../other")).finish().says("is pending").says("[404]");
    assert_eq!((scene.state(&id), scene.effects(), scene.all().len()), ("approved".into(), 0, 2));
    scene.run(RELEASE).says("[201]");
}

#[test]
fn an_expired_or_rejected_proposal_never_runs() {
    let scene = Scene::new("[review]\napproved_for = '1s'");
    let (expired, rejected) = (scene.approved(RELEASE), scene.propose(REPLACE));
    scene.review(&["reject", &rejected]).succeeds();
    wait_until("the approval expires", || scene.state(&expired) == "expired");
    scene.review(&["execute", &expired]).exits(1).says("is expired");
    scene.review(&["execute", &rejected]).exits(1).says("is rejected");
    scene.edit_profile("approved_for", "pending_for");
    scene.run(RELEASE).says("[403]");
    wait_until("the new one expires", || scene.state(&scene.latest()) == "expired");
    scene.approve(&scene.latest(), &[]).exits(125).says("is expired");
    assert_eq!((scene.all().len(), scene.effects()), (3, 0));
}

#[test]
fn a_profile_that_a_session_rewrote_is_not_obeyed() {
    let scene = Scene::new("");
    let profile = scene.machine.read("../profile.toml").replace("'key'", "'../key'").replace("ca.pem", "../ca.pem");
    scene.machine.write("own.toml", profile);
    let approved = |call: &str| {
        scene.machine.inside(&["-p", "own.toml"], &format!("{}{call}", crate::scene::FUNCTIONS)).says("is pending");
        scene.approve(&scene.latest(), &[]).succeeds();
        scene.latest()
    };
    scene.review(&["execute", &approved(REPLACE)]).succeeds();
    let id = approved(RELEASE);
    scene
        .machine
        .inside(&[], r#"sed -i "s|from.file = '../key'|from.command = ['touch', '~/ran']|" own.toml"#)
        .succeeds();
    scene.review(&["execute", &id]).exits(1).says("own.toml has changed");
    assert_eq!((scene.machine.has("../ran"), scene.effects()), (false, 1));
}

#[test]
fn verify_finds_a_decision_that_was_edited_in_the_store() {
    let scene = Scene::new("");
    let id = scene.approved(RELEASE);
    scene.review(&["execute", &id]).succeeds();
    scene.machine.stockade(&["verify", &id]).finish().succeeds().says("4 of its 4 steps");
    tamper("UPDATE steps SET step = json_replace(step, '$.ruling.reviewer', 'guest')")(&scene);
    scene.machine.stockade(&["verify", &id]).finish().exits(1).says("its step 2");
}
