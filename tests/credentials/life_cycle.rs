//! Renewal, retries, faults of the token service, and revocation.

use std::time::Duration;

use http_body_util::BodyExt;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::exchange::{EXCHANGE, REVOKING, exchange, scene};
use crate::scene::{FUNCTIONS, GET, PROFILE, Scene, assert_absent, searched};
use crate::service::answer;
use crate::support::{Detached, Finish, Live, Reply, reply, trickle};

fn never_ending() -> Reply {
    reply(200, "").map(|_| trickle(vec!["{".into(), "}".into()], Duration::from_secs(100)).boxed_unsync())
}

#[test]
fn an_unused_credential_is_neither_minted_nor_revoked() {
    let scene = scene(REVOKING);
    scene.run("true").succeeds();
    assert_eq!((scene.service.connections(), scene.machine.records("revoke").len()), (0, 0));
}

#[test]
fn two_second_tokens_rotate_behind_one_placeholder_with_one_mint_for_ten_requests() {
    let scene = Scene::new(EXCHANGE, |asked, books| {
        books.valid.clear();
        exchange(asked, books, 2)
    });
    let burst =
        "get --parallel --parallel-immediate -H \"Authorization: Bearer $ORDERS_TOKEN\" 'https://api.test/[1-10]'";
    let run = scene.works_and_leaks_nothing(&[burst; 4].join("; sleep 2; "));
    assert_eq!(run.stdout.matches(" [200]").count(), 40);
    // On a slow machine one burst can outlast a token.
    assert!((4..8).contains(&scene.routes().len()), "{:?}", scene.routes());
}

#[test]
fn a_passing_fault_is_retried_a_few_times_and_a_long_pause_is_not_waited_for() {
    let asking_for = |seconds: &str| {
        let mut reply = answer(429, json!({"message": "slow down"}));
        reply.headers_mut().insert("retry-after", seconds.parse().unwrap());
        reply
    };
    let scene = Scene::new(EXCHANGE, move |asked, books| match books.asked.len() {
        1 | 5.. if books.asked.len() != 9 => reply(503, "<html>fake-page</html>"),
        2 => asking_for("1"),
        4 => asking_for("3600"),
        _ => exchange(asked, books, 600),
    });
    scene.run(GET).succeeds();
    scene.run(GET).fails("said 429: slow down");
    assert_eq!(scene.routes().len(), 4);
    scene.run(GET).fails("said 503").never_says("fake-page");
    assert_eq!(scene.routes().len(), 8);
}

#[test]
fn each_bad_reply_of_the_token_service_ends_in_a_clear_error() {
    let scene = Scene::new(EXCHANGE, |asked, books| match books.asked.len() {
        1 => reply(200, ""),
        2 => reply(200, "access_token=fake-unquoted"),
        3 => answer(200, json!({"access_token": ""})),
        4 => answer(200, json!({"access_token": "fake-unquoted\r\nX-Injected: 1"})),
        5 => reply(200, vec![b' '; 2 << 20]),
        6 => answer(200, json!({"access_token": "fake-unquoted", "expires_in": -1})),
        7 => reply(302, ""),
        8 => never_ending(),
        9 => answer(200, json!({"access_token": books.issue(), "expires_in": 1e300})),
        _ => exchange(asked, books, 600),
    });
    let (not_json, no_token) = ("empty, or is not JSON", "no usable `access_token`");
    for reason in [not_json, not_json, no_token, no_token, "1 MiB", "expired", "said 302", "no answer in 10 seconds"] {
        scene.run(GET).fails("[502]").says(reason).never_says("fake-unquoted");
    }
    assert_eq!(scene.api.connections(), 0);
    scene.run(GET).succeeds();
}

#[test]
fn a_token_is_revoked_at_the_end_on_a_signal_and_at_the_time_limit() {
    let scene = scene(REVOKING);
    let assert_revoked = || {
        assert!(scene.books().valid.is_empty());
        assert_eq!(scene.machine.records("revoke")[0].get("error"), None);
        scene.machine.stockade(&["verify"]).finish().succeeds();
    };
    assert_eq!(scene.run(GET).succeeds().stderr, "");
    assert_revoked();
    let waiting = format!("{GET} >/dev/null; echo ready; exec sleep 100");
    for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP] {
        let session = Live::start(&mut scene.session(&waiting));
        assert_eq!(scene.books().valid.len(), 1);
        session.signal(signal);
        session.finish().exits(128 + signal as i32);
        assert_revoked();
    }
    scene.set_credential(&format!("{EXCHANGE}\n{REVOKING}\n[limits]\ntime = '5s'"));
    scene.run(&waiting).exits(124).says("ready");
    assert_revoked();
}

#[test]
fn a_token_that_arrives_after_its_client_has_gone_is_revoked_too() {
    let scene = Scene::new(&format!("{EXCHANGE}\n{REVOKING}"), |asked, books| match asked.route.as_str() {
        "POST /revoke" => exchange(asked, books, 600),
        _ => {
            let pieces = vec![" ".into(), json!({"access_token": books.issue()}).to_string().into()];
            reply(200, "").map(|_| trickle(pieces, Duration::from_secs(2)).boxed_unsync())
        }
    });
    let session = Live::start(&mut scene.session(&format!("{GET} & echo ready; read go")));
    crate::support::wait_until("the mint is under way", || scene.routes().len() == 1);
    session.resume().succeeds();
    assert_eq!(scene.routes(), ["POST /token/", "POST /revoke"]);
}

#[test]
fn a_revocation_that_fails_or_stalls_is_reported_and_keeps_the_command_s_status() {
    let scene = Scene::new(&format!("{EXCHANGE}\n{REVOKING}"), |asked, books| match books.asked.len() {
        2 => answer(400, json!({"error": format!("unknown token {}", asked.field("token"))})),
        4 => never_ending(),
        _ => exchange(asked, books, 600),
    });
    for reason in ["unknown token ***", "no answer in 5 seconds"] {
        scene.works_and_leaks_nothing(GET).says("cannot revoke the credential `main`").says(reason);
        assert!(scene.machine.records("revoke")[0]["error"].as_str().unwrap().contains(reason));
    }
}

#[test]
fn the_process_that_holds_credentials_dumps_no_core() {
    let scene = scene("");
    let session = Live::start(
        scene
            .machine
            .command("sh")
            .args(["-c", "ulimit -c unlimited; exec \"$0\" run -p ../profile.toml -- sh -c 'echo ready; read go'"])
            .arg(crate::support::binary()),
    );
    session.signal(Signal::SIGSYS);
    assert!(!session.dumped_core());
}

#[test]
fn a_credential_that_is_granted_later_is_minted_then_and_revoked_with_its_host() {
    let scene = scene(REVOKING);
    let session = Detached::start(&scene.machine, &[]);
    let get = || session.exec(&format!("{FUNCTIONS}{}", searched(GET)));
    get().fails("unlisted-host");
    session.call("allow", &PROFILE).succeeds();
    assert_absent(&scene.machine, get().succeeds(), &scene.books().secrets);
    assert_eq!(scene.books().valid.len(), 1);

    session.call("revoke", &["--host", "api.test"]).succeeds();
    assert_eq!((scene.books().valid.len(), session.records("revoke").len()), (0, 1));
    get().fails("unlisted-host");
    session.call("allow", &["--host", "api.test"]).succeeds();
    get().succeeds();
    session.call("stop", &[]).succeeds();
    assert_eq!((scene.books().valid.len(), session.records("mint").len()), (0, 2));
}
