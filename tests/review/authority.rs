//! Who may decide.

use crate::scene::{RELEASE, REPLACE, Scene};
use crate::support::{Finish, Machine};

/// The reviewers `lead` and `oncall` have keys. So has a `guest`, whom the profile does not know.
fn with_authority(entries: &str) -> Scene {
    let scene = Scene::on(Machine::with_an_account(), &format!("[review]\nauthority = [{entries}]\nreviewers = {{}}"));
    let key = |name: &str| {
        scene.machine.outside(&format!("ssh-keygen -q -t ed25519 -N '' -f ../{name}"));
        format!("{name}.key = '{}'", scene.machine.read(format!("../{name}.pub")).trim())
    };
    key("guest");
    let owner = scene.machine.outside("id -un 2>/dev/null || true").stdout.trim().to_owned();
    let owner = owner.parse::<u32>().map_or(owner, |uid| format!("uid-{uid}"));
    scene.edit_profile(
        "reviewers = {}",
        &format!("reviewers = {{ {}, {}, me.user = '{owner}' }}", key("lead"), key("oncall")),
    );
    scene
}

#[test]
fn two_people_must_be_two_and_neither_may_be_whoever_started_it() {
    let scene = with_authority("{ reviewers = ['me', 'lead', 'oncall'], approvals = 2, independent = true }");
    let id = scene.propose(RELEASE);
    scene.approve(&id, &[]).exits(125).says("started the session");
    scene.approve(&id, &["--key", "../guest"]).exits(125).says("no key with authority");
    scene.approve(&id, &["--key", "../lead"]).succeeds().says("still pending");
    scene.approve(&id, &["--key", "../lead"]).exits(125).says("approved it already");
    scene.review(&["execute", &id]).exits(1);

    let sign = |line: &str| {
        scene.machine.outside(&format!("echo {line} | ssh-keygen -Y sign -n stockade-review -f ../oncall >../sig"))
    };
    let digest = scene.show(&id)["digest"].as_str().unwrap().to_owned();
    sign(&format!("reject {id} {digest}"));
    scene.review(&["approve", &id, "--signature", "../sig"]).exits(125);
    sign(&format!("approve {id} {digest}"));
    scene.review(&["approve", &id, "--signature", "../sig"]).succeeds();
    assert_eq!(scene.effects(), 0);
    scene.review(&["execute", &id]).succeeds();
    scene
        .machine
        .stockade(&["log"])
        .finish()
        .says("approved by lead, with an SSH key, as review.authority[0]")
        .says("by oncall");
}

#[test]
fn a_forged_signature_is_caught_before_the_effect() {
    let scene = with_authority("{ reviewers = ['lead'] }");
    let [genuine, forged] = [RELEASE, REPLACE].map(|call| scene.propose(call));
    for id in [&genuine, &forged] {
        scene.approve(id, &["--key", "../lead"]).succeeds();
    }
    let first = "SELECT step ->> '$.ruling.signature' FROM steps WHERE step LIKE '%ruling%' LIMIT 1";
    scene
        .store()
        .execute(&format!("UPDATE steps SET step = json_replace(step, '$.ruling.signature', ({first}))"), [])
        .unwrap();
    scene.review(&["execute", &forged]).exits(1).says("made that signature");
    scene.review(&["execute", &genuine]).succeeds();
    assert_eq!(scene.effects(), 1);
}

#[test]
fn authority_goes_by_kind_of_action_and_environment() {
    let scene =
        Scene::new("[[review.authority]]\nreviewers = ['lead']\nverbs = ['deploy']\nenvironments = ['production']");
    scene.run(RELEASE).says("names nobody who may approve");
    scene.edit_profile("['production']", "['staging']");
    let id = scene.propose(RELEASE);
    scene.approve(&id, &[]).exits(125).says("has no authority").says("approval of lead");
    scene.review(&["reject", &id]).succeeds();

    scene.edit_profile("'lead'", &scene.show(&id)["requester"].to_string());
    scene.review(&["execute", &scene.approved(RELEASE)]).succeeds();
}

#[test]
fn an_authority_that_cannot_work_is_refused_with_its_cause() {
    for (review, cause) in [
        ("authority = [{ reviewers = ['a', 'a'], approvals = 2 }]", "cannot come from 1"),
        ("authority = [{ reviewers = ['a'], verbs = [] }]", "matches nothing"),
        ("authority = [{ reviewers = ['a'], environments = ['prod'] }]", "`production`"),
        ("reviewers = { a.user = 'x', b.user = 'x' }", "count twice"),
        ("reviewers.a.key = '~/.ssh/id.pub'", "not a public SSH key"),
        ("ask = ['private-address']", "no other rule"),
    ] {
        Scene::new(&format!("[review]\n{review}")).run("true").exits(125).says("profile.toml:").says(cause);
    }
}
