//! Calls whose reply is lost, and a Stockade that is killed.

use std::collections::BTreeSet;

use crate::scene::{Fault, RELEASE, REPLACE, Scene};
use crate::support::{Finish, binary, wait_until};

#[test]
fn a_lost_reply_leaves_unknown_and_blocks_a_repeat_until_a_person_resolves_it() {
    for fault in [Fault::CutAfterEffect, Fault::SilentAfterEffect, Fault::Status(504)] {
        let scene = Scene::new("[review]\ntimeout = '2s'");
        let id = scene.approved(RELEASE);
        scene.service().fault = Some(fault);
        scene.run(RELEASE).says(&format!("{id} is unknown"));
        scene.service().fault = None;
        scene.session(RELEASE).current_dir(scene.machine.folder("../other")).finish().says("cannot be repeated");
        scene.run(&format!("{RELEASE} -H 'X-Other: 1'")).says("cannot be repeated");
        scene.review(&["execute", &id]).exits(1).says("is unknown");
        scene.review(&["resolve", &id]).exits(1).says("no route with a `state`");
        assert_eq!((scene.server.seen().len(), scene.all().len()), (1, 1));

        scene.review(&["resolve", &id, "--failed", "--comment", "not in the list"]).succeeds();
        let again = scene.approved(&format!("{RELEASE} -H 'Stockade-Corrects: {id}' -H 'Idempotency-Key: own'"));
        scene.review(&["show", &again]).says(&format!("corrects: {id}")).says(&format!("Earlier  {id}"));
        scene.review(&["execute", &again]).succeeds();
        scene.machine.stockade(&["log", &id]).finish().says(&format!("corrects it: {again}"));
        assert!(scene.server.seen().iter().all(|seen| seen.headers["idempotency-key"] == format!("stockade-{id}")));
    }
}

#[test]
fn the_destination_settles_an_unknown_outcome_only_with_proof() {
    let unknown = |fault| {
        let scene = Scene::new("[review]\ntimeout = '2s'");
        let id = scene.approved(REPLACE);
        scene.service().fault = Some(fault);
        scene.review(&["execute", &id]).exits(1).says("is unknown");
        (scene, id)
    };
    let (scene, id) = unknown(Fault::CutAfterEffect);
    scene.run(REPLACE).says("holds the payload");
    assert_eq!((scene.state(&id), scene.effects()), ("done".into(), 1));

    let (scene, id) = unknown(Fault::Status(502));
    let before = std::mem::replace(&mut scene.service().item, "other".into());
    scene.review(&["resolve", &id]).exits(1).says("something else could have");
    scene.service().item = before;
    wait_until("an unchanged target counts", || scene.review(&["resolve", &id]).status == Some(0));
    assert_eq!(scene.state(&id), "failed");
}

#[test]
fn a_refusal_by_the_server_or_a_server_that_is_down_is_a_plain_failure() {
    let scene = Scene::new("");
    scene.service().fault = Some(Fault::Status(422));
    scene
        .review(&["execute", &scene.approved(RELEASE)])
        .exits(1)
        .says("is failed: the server said 422")
        .says("trouble");
    scene.edit_profile("ca = 'ca.pem'", "");
    scene.review(&["execute", &scene.approved(RELEASE)]).exits(1).says("is failed: it was not sent");
}

#[test]
fn a_session_that_ends_or_is_killed_while_it_waits_for_the_reply_leaves_unknown() {
    for is_killed in [false, true] {
        let scene = Scene::new("");
        let id = scene.approved(RELEASE);
        scene.service().fault = Some(Fault::SilentAfterEffect);
        let session = crate::support::Live::start(&mut scene.session(&format!("{RELEASE} & echo ready; read go")));
        wait_until("it has taken effect", || scene.effects() == 1);
        assert_eq!(scene.state(&id), "executing");
        if is_killed {
            drop(session)
        } else {
            drop(session.resume().says("review resolve"))
        }
        assert_eq!(scene.state(&id), "unknown");
    }
}

/// Strace kills it at the first, then the second, then each further use of a system call.
#[test]
fn killed_at_any_step_the_effect_happens_at_most_once_and_the_state_is_true() {
    let (scene, mut states) = (Scene::new(""), BTreeSet::new());
    for call in ["pwrite64", "fsync", "fdatasync", "unlink", "connect", "writev", "recvfrom"] {
        for nth in 1..100 {
            let (id, before) = (scene.approved(&RELEASE.replace("1.2", &format!("{call}-{nth}"))), scene.effects());
            let mut strace = scene.machine.command("strace");
            strace.args(["-fo/dev/null", &format!("-einject=?{call}:signal=KILL:when={nth}")]).arg(binary());
            let survived = strace.args(["review", "execute", &id]).finish().status == Some(0);
            let (state, effects) = (scene.state(&id), scene.effects() - before);
            assert!(
                matches!((state.as_str(), effects), ("approved", 0) | ("unknown", 0 | 1) | ("done", 1)),
                "{call} {nth}: {state}"
            );
            assert_eq!(scene.review(&["execute", &id]).status == Some(0), state == "approved");
            let sent = scene
                .server
                .seen()
                .iter()
                .filter(|seen| seen.headers["idempotency-key"] == format!("stockade-{id}"))
                .count();
            assert!(sent <= 1, "{call} {nth}");
            states.insert((state, effects));
            if survived {
                break;
            }
        }
    }
    assert!(states.len() >= 3, "{states:?}");
}
