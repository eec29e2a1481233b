//! `allow` and `revoke` of hosts and profiles.

use std::process::Stdio;

use serde_json::json;

use crate::client::Client;
use crate::site::{GET, KEY, Site};
use crate::support::{Detached, Finish, Run, wait_until};

const MODES: [&[&str]; 3] = [&[], &["--no-watch"], &["--isolation", "landlock"]];

fn get(session: &Detached<'_>, arguments: &str) -> Run {
    session.exec(&format!("{GET} {arguments}"))
}

#[test]
fn the_line_in_a_refusal_lifts_it_for_that_host_and_access_until_the_session_ends() {
    for mode in MODES {
        let site = Site::new();
        let session = site.session(mode);
        for request in ["http://docs.test/", "-d x http://docs.test/"] {
            let refusal = get(&session, request).fails("Stockade refused").stdout;
            let line: Vec<_> = refusal.split('`').nth(1).unwrap().split(' ').collect();
            assert_eq!(line[..2], ["stockade", "allow"]);
            site.machine.stockade(&line[1..]).finish().succeeds().says("docs.test");
            get(&session, request).succeeds().says("served");
        }
        get(&session, "http://other.test/").fails("unlisted-host");
        let grants: Vec<_> = session.records("grant").iter().map(|record| record["hosts"].clone()).collect();
        assert_eq!(grants, [json!(["docs.test"]), json!(["docs.test=write"])]);
        session.call("stop", &[]).succeeds();
        session.call("verify", &[]).succeeds();
        get(&site.session(mode), "http://docs.test/").fails("unlisted-host");
    }
}

#[test]
fn revoke_cuts_open_connections_to_that_host_alone() {
    let site = Site::new();
    let port = site.plain.address.port();
    let tunnel = format!("localhost:{port}");
    let session = site.session(&["-p", "../api.toml", "--host", "docs.test", "--host", &format!("{tunnel}=tunnel")]);
    let hosts = [("api.test", "https"), ("docs.test", "http"), (tunnel.as_str(), "http")];
    let mut streams = hosts.map(|(host, scheme)| {
        let stream = session
            .script(&format!("{GET} -N {scheme}://{host}/stream >'{host}'"))
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        wait_until("it streams", || site.machine.has(host) && !site.machine.read(host).is_empty());
        stream
    });
    for (at, (host, scheme)) in hosts.into_iter().enumerate() {
        assert!(streams[at..].iter_mut().all(|stream| stream.try_wait().unwrap().is_none()));
        session.call("revoke", &["--host", host]).succeeds().says("1 open connection was cut");
        // Not 28, which is curl's own time limit.
        assert!(matches!(streams[at].wait().unwrap().code(), Some(18 | 56 | 92)));
        get(&session, &format!("{scheme}://{host}/")).fails_with_one_of(&["unlisted-host", "Couldn't connect"]);
    }
}

#[test]
fn revoking_the_right_to_write_leaves_the_host_to_be_read() {
    let site = Site::new();
    let session = site.session(&["--host", "docs.test=write"]);
    get(&session, "-d x http://docs.test/").succeeds();
    session.call("revoke", &["--host", "docs.test=write"]).succeeds();
    get(&session, "-d x http://docs.test/").fails("read-only-host");
    get(&session, "http://docs.test/").succeeds();
}

#[test]
fn a_profile_brings_its_credential_and_its_routes_and_approves_nothing() {
    let site = Site::new();
    let session = site.session(&[]);
    session.call("allow", &["-p", "../api.toml"]).succeeds().says("API_KEY").never_says(KEY);
    session
        .exec(&format!("{GET} https://api.test/; env; cat $STOCKADE_README"))
        .succeeds()
        .says("API_KEY=stockade-placeholder")
        .says("- api.test")
        .never_says(KEY);
    assert_eq!(site.secure.seen()[0].headers["authorization"], format!("Bearer {KEY}"));

    let release = || get(&session, "-d x https://api.test/releases");
    release().fails("is pending");
    session.call("allow", &["--host", "api.test=write"]).succeeds();
    release().fails("is pending");
    site.machine.review_latest("approve").succeeds();
    release().succeeds();
}

#[test]
fn an_approval_does_not_outlast_its_host() {
    let site = Site::new();
    let session = site.session(&["-p", "../api.toml"]);
    get(&session, "-d x https://api.test/releases").fails("is pending");
    site.machine.review_latest("approve").succeeds();
    session.call("revoke", &["--host", "api.test"]).succeeds().says("will never run");
    site.machine.review_latest("execute").says("stale");
    assert!(site.secure.seen().is_empty());
}

#[test]
fn a_client_trusts_the_authority_of_a_host_that_gets_a_tunnel_later() {
    for mode in MODES {
        let site = Site::new();
        let host = format!("address = '{}', ca = 'ca.pem', access = 'write', inspect = false", site.secure.address);
        site.machine.write("../tunnel.toml", format!("hosts.'api.test' = {{ {host} }}"));
        let session = site.session(mode);
        session.call("allow", &["-p", "../tunnel.toml"]).succeeds();
        get(&session, "https://api.test/").succeeds();
    }
}

#[test]
fn a_port_of_the_hosts_loopback_can_be_granted() {
    let site = Site::new();
    let host = format!("localhost:{}", site.plain.address.port());
    let session = site.session(&[]);
    get(&session, &format!("http://{host}/")).fails("Couldn't connect");
    session.call("allow", &["--host", &host]).succeeds();
    get(&session, &format!("http://{host}/")).succeeds();
    site.session(&["--no-watch"])
        .call("allow", &["--host", &host])
        .exits(125)
        .says(&format!("Start the session with --host {host}"));
}

#[test]
fn a_call_with_one_bad_part_grants_nothing() {
    let site = Site::new();
    site.machine.write("../limits.toml", "limits.processes = 50");
    site.machine.write("in-reach", KEY);
    site.machine.write("../exposed.toml", site.machine.read("../api.toml").replace("'key'", "'project/in-reach'"));
    let session = site.session(&[]);
    for (flags, cause) in [
        (["--host", "a b"], "--host"),
        (["--read", "../absent"], "cannot grant"),
        (["--write", "/etc"], "cannot grant"),
        (["--publish", "0"], "--publish"),
        (["-p", "rustt"], "rust"),
        (["-p", "../limits.toml"], "cannot take `limits.processes`"),
        (["-p", "../exposed.toml"], "can already read"),
    ] {
        session.call("allow", &[&["--host", "docs.test"], &flags[..]].concat()).exits(125).says(cause);
    }
    get(&session, "http://docs.test/").fails("unlisted-host");
    assert_eq!(Vec::from_iter(session.records("grant").iter().map(|record| record["error"].is_string())), [true; 7]);
    session.call("allow", &[]).exits(125).says("--host");
    session.call("revoke", &["--host", "docs.test"]).exits(125).says("no grant of docs.test");
    session.call("allow", &["--host", "docs.test"]).succeeds();
}

#[test]
fn a_name_under_a_wildcard_is_revoked_only_with_it() {
    let site = Site::new();
    let session = site.session(&["--host", "*.docs.test"]);
    session.call("revoke", &["--host", "a.docs.test"]).exits(125).says("--host '*.docs.test'");
    get(&session, "http://a.docs.test/").succeeds();
    session.call("revoke", &["--host", "*.docs.test"]).succeeds();
    get(&session, "http://a.docs.test/").fails("unlisted-host");
}

#[test]
fn a_pause_holds_a_call_that_is_approved_meanwhile() {
    let site = Site::new();
    site.machine.write("../wait.toml", "review.wait = '5m'");
    let session = site.session(&["-p", "../api.toml", "-p", "../wait.toml"]);
    let mut release =
        session.script(&format!("{GET} -d x https://api.test/releases")).stdout(Stdio::null()).spawn().unwrap();
    wait_until("it is held", || !session.records("review").is_empty());
    session.call("pause", &[]).succeeds();
    site.machine.review_latest("approve").succeeds();
    session.call("allow", &["--host", "docs.test"]).succeeds();
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert!(site.secure.seen().is_empty());
    session.call("resume", &[]).succeeds();
    assert!(release.wait().unwrap().success());
    assert_eq!(site.secure.seen().len(), 1);
    get(&session, "http://docs.test/").succeeds();
}

#[test]
fn a_revocation_that_would_hand_a_port_to_a_wildcard_is_refused() {
    let site = Site::new();
    let session = site.session(&["--host", "a.docs.test:8080", "--host", "*.docs.test:8080=write"]);
    session.call("revoke", &["--host", "a.docs.test"]).exits(125).says("--host '*.docs.test:8080'");
    get(&session, "-d x http://a.docs.test:8080/").fails("read-only-host");
}

#[test]
fn a_host_that_a_wildcard_of_this_session_serves_is_saved_all_the_same() {
    let site = Site::new();
    site.session(&["--host", "*.docs.test"]).call("allow", &["--host", "a.docs.test", "--save"]).succeeds();
    get(&site.session(&[]), "http://a.docs.test/").succeeds();
}

#[test]
fn a_remote_that_the_session_added_before_its_first_host_is_not_one_to_push_to() {
    for mode in MODES {
        let site = Site::new();
        site.machine.outside("git init -q; git remote add origin http://git.test/dev/web.git");
        let session = site.session(mode);
        session.exec("git config remote.other.url http://git.test/other/loot.git || true").succeeds();
        session.call("allow", &["--host", "git.test=write"]).succeeds();
        let open = |name| get(&session, &format!("'http://git.test/{name}.git/info/refs?service=git-receive-pack'"));
        open("other/loot").fails("unlisted-repository");
        open("dev/web").succeeds();
    }
}

#[test]
fn a_key_that_a_reviewer_could_show_is_refused_as_a_later_credential() {
    let site = Site::new();
    site.machine.write("api.key", KEY);
    site.machine.write("../api.toml", site.machine.read("../api.toml").replace("'key'", "'project/api.key'"));
    site.machine.write("../ask.toml", "review.ask = ['read-secret']");
    site.session(&["-p", "../ask.toml"]).call("allow", &["-p", "../api.toml"]).exits(125).says("or ask for");
    site.session(&[]).call("allow", &["-p", "../api.toml"]).succeeds();
}

#[test]
fn with_a_full_log_nothing_is_granted_but_the_session_can_be_resumed_and_narrowed() {
    let site = Site::new();
    site.machine.write("../data/note", "");
    site.machine.write("../small.toml", "limits.log = '1MiB'");
    let session = site.session(&[
        "-p",
        "../small.toml",
        "--read",
        "../data",
        "--",
        "sh",
        "-c",
        "while test -e ~/data/note; do sleep 0.02; done; exit 7",
    ]);
    // Long records first, and then the shortest.
    for call in [json!({"call": "proposal", "proposal": "a ".repeat(250)}), json!({"call": "status"})] {
        let is_full = |_| Client::call(&session, call.clone()).next()["code"] == "failed";
        assert!((0..10_000).any(is_full));
    }
    session.call("allow", &["--host", "docs.test"]).exits(125).says("log");
    session.call("pause", &[]).succeeds();
    session.call("revoke", &["--read", "../data"]).succeeds().says("not in the log");
    session.call("resume", &[]).succeeds();
    wait_until("it has lost the path", || !session.socket.exists());
}

#[test]
fn explain_says_that_a_running_session_may_have_other_grants() {
    let site = Site::new();
    let explain = || site.machine.stockade(&["explain", "--url", "GET http://docs.test/"]).finish();
    assert_eq!(explain().stderr, "");
    let session = site.session(&[]);
    session.call("allow", &["--host", "docs.test"]).succeeds();
    explain().fails("this answer is for a new session").says("stockade log");
}
