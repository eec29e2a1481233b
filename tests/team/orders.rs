//! The stop button, the states of a session, and a configuration that changes with no restart.

use std::io::Read;
use std::net::TcpListener;
use std::thread::{self, JoinHandle};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::client::Client;
use crate::scene::{KEY, RELEASE, Scene};
use crate::support::{Detached, Finish, Live, Server, reply, wait_until};
use crate::team::{Team, logs};

pub fn latest(job: &Scene) -> String {
    logs(&job.machine).pop().unwrap().0
}

/// Returns the session, once the server has it in that state.
#[track_caller]
pub fn await_state(person: &Client, id: &str, state: &str) -> Value {
    let session = || person.get(&format!("/api/v1/sessions?id={id}")).json()["items"][0].clone();
    wait_until(state, || session()["state"] == state);
    session()
}

fn await_heartbeat(team: &Team, id: &str) {
    let database = rusqlite::Connection::open(team.machine.workspace.join(&team.database)).unwrap();
    let query = "SELECT count(*) FROM sessions WHERE id = ?1 AND beat = 'running'";
    wait_until("its heartbeat has come", || database.query_row(query, [id], |row| row.get(0)).unwrap());
}

fn order(person: &Client, request: Value) -> Value {
    person.call("POST /api/v1/orders", request).is(200).json()
}

/// Gives the job a tunnel. The thread ends when its first connection does.
fn with_tunnel(job: &Scene) -> JoinHandle<()> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = format!(
        "[hosts.'db.test:7000']\ninspect = false\naccess = 'write'\naddress = '{}'\n[server]",
        listener.local_addr().unwrap()
    );
    job.edit_profile("[server]", &host);
    thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        std::io::Write::write_all(&mut stream, b"ready\n").unwrap();
        let _ = stream.read_to_end(&mut Vec::new());
    })
}

/// It ignores SIGTERM, and holds its tunnel open.
const STUBBORN: &str =
    "trap '' TERM; bash -c 'exec 3<>/dev/tcp/db.test/7000; echo hello >&3; head -n 1 <&3; read go; echo >late'";

#[test]
fn a_stop_ends_a_stubborn_session_cuts_its_tunnel_and_withdraws_its_proposal() {
    let team = Team::start();
    let (job, lead, dev) = (team.job("0s"), team.person("lead", "release"), team.person("dev", "shop"));
    let tunnel = with_tunnel(&job);
    let session = Live::start(&mut job.session(&format!("{RELEASE} >/dev/null; {STUBBORN}")));
    let (id, proposal) = (latest(&job), team.await_pending(&lead));
    await_state(&lead, &id, "running");
    let stop = json!({"action": "stop", "session": id, "reason": "It deletes things."});
    dev.call("POST /api/v1/orders", &stop).is(403);
    assert!(!tunnel.is_finished());

    assert_eq!(order(&lead, stop)["sessions"], 1);
    tunnel.join().unwrap();
    session.finish().says("stopped by lead, at the team's server: It deletes things.").never_says("grace");
    assert!(await_state(&lead, &id, "ended")["why"].as_str().unwrap().contains("stopped by lead"));
    assert_eq!(lead.proposal(&proposal)["state"], "stale");
    job.machine.stockade(&["verify"]).finish().succeeds();
    job.run("true").succeeds();
}

#[test]
fn a_pause_reaches_a_person_or_a_project_and_only_the_server_lifts_it() {
    let team = Team::start();
    let (job, laptop, lead) = (team.job("0s"), team.job("0s"), team.person("lead", "release"));
    team.log_in(&laptop.machine, "dev", "shop");
    let tunnel = with_tunnel(&laptop);
    let [ci, own] = [&job, &laptop].map(|scene| Detached::start(&scene.machine, &["-p", "../profile.toml"]));
    let _holder = Live::start(&mut own.script(STUBBORN));
    await_state(&lead, &ci.id, "running");
    await_state(&lead, &own.id, "running");

    assert_eq!(order(&lead, json!({"action": "pause", "person": "dev"}))["sessions"], 1);
    assert_eq!(await_state(&lead, &own.id, "paused")["why"], "paused by lead");
    tunnel.join().unwrap();
    own.call("resume", &[]).exits(125).says("by lead");
    team.person("dev", "shop").call("POST /api/v1/orders", json!({"action": "resume", "session": own.id})).is(403);
    ci.exec("true").succeeds();

    order(&lead, json!({"action": "resume", "project": "shop"}));
    await_state(&lead, &own.id, "running");
    own.exec("true").succeeds();
    team.person("banker", "bankers").call("POST /api/v1/orders", json!({"action": "stop", "project": "shop"})).is(404);
    assert_eq!(order(&lead, json!({"action": "stop", "project": "shop"}))["sessions"], 2);
    for id in [&ci.id, &own.id] {
        await_state(&lead, id, "ended");
    }
}

#[test]
fn a_pause_and_a_stop_each_revoke_the_token_and_a_resume_mints_another() {
    let team = Team::start();
    let (job, lead) = (team.job("0s"), team.person("lead", "release"));
    let token = json!({"access_token": KEY, "token_type": "Bearer", "expires_in": 600}).to_string();
    let service = Server::start(None, move |_| std::future::ready(reply(200, token.clone())));
    let exchange = format!(
        "kind = 'token-exchange', identity_audience = 'sts.amazonaws.com', audience = 'api', endpoint = 'http://{0}/token', revocation_endpoint = 'http://{0}/revoke'",
        service.address
    );
    job.edit_profile(&format!("kind = 'static', from.command = ['echo', '{KEY}']"), &exchange);
    job.edit_profile("[identity]", "[identity]\nsource = 'server'");
    job.edit_profile("routes = [", "routes = [{ match = 'GET /a' },");
    let session = Detached::start(&job.machine, &["-p", "../profile.toml"]);
    let calls = || Vec::from_iter(service.seen().into_iter().map(|seen| seen.target));
    for (action, state, count) in [("pause", "paused", 2), ("stop", "ended", 4)] {
        await_state(&lead, &session.id, "running");
        session.exec("curl -sf https://api.test/a").succeeds();
        order(&lead, json!({"action": action, "session": session.id}));
        await_state(&lead, &session.id, state);
        wait_until("it is revoked", || calls().len() == count);
        order(&lead, json!({"action": "resume", "session": session.id}));
    }
    assert_eq!(calls(), ["/token", "/revoke", "/token", "/revoke"]);
}

#[test]
fn a_killed_a_lost_a_terminated_and_a_timed_out_session_each_say_why() {
    let team = Team::start();
    let (job, lead) = (team.job("0s"), team.person("lead", "release"));
    let start = || {
        let session = Live::start(&mut job.session("echo ready; read go"));
        await_heartbeat(&team, &latest(&job));
        (session, latest(&job))
    };
    let why = |id: &str, state| await_state(&lead, id, state)["why"].as_str().unwrap().to_owned();

    let (session, id) = start();
    session.signal(Signal::SIGKILL);
    assert!(why(&id, "killed").contains("no signed end"));

    let (session, id) = start();
    session.signal(Signal::SIGSTOP);
    wait_until("it is lost", || {
        team.sql(&format!("PRAGMA busy_timeout = 5000; UPDATE sessions SET heard = 1 WHERE id = '{id}'"));
        lead.get("/api/v1/sessions?state=lost").json()["total"] == 1
    });
    assert!(why(&id, "lost").contains("nothing has been heard"));
    session.signal(Signal::SIGCONT);
    session.signal(Signal::SIGTERM);
    session.finish().exits(143).never_says("lacks part");
    assert!(why(&id, "ended").contains("SIGTERM"));

    job.edit_profile("[server]", "[limits]\ntime = '1s'\n[server]");
    job.run("sleep 60").exits(124);
    assert!(why(&latest(&job), "ended").contains("time"));
}

#[test]
fn an_order_reaches_a_session_that_has_outlived_its_server() {
    let mut team = Team::start();
    let (job, lead) = (team.job("0s"), team.person("lead", "release"));
    let session = Live::start(&mut job.session("echo ready; read go"));
    await_state(&lead, &latest(&job), "running");
    team.stop();
    team.resume();
    order(&lead, json!({"action": "stop", "session": latest(&job)}));
    session.finish().says("stopped by lead");
}

#[test]
fn an_order_reaches_a_session_whose_login_has_ended() {
    let mut team = Team::start();
    let (laptop, lead) = (team.job("0s"), team.person("lead", "release"));
    team.log_in(&laptop.machine, "dev", "shop");
    let session = Live::start(&mut laptop.session("echo ready; read go"));
    await_heartbeat(&team, &latest(&laptop));
    laptop.machine.stockade(&["logout", &team.url]).finish().succeeds();
    // The heartbeat that was held ends with the server.
    team.stop();
    team.resume();
    order(&lead, json!({"action": "stop", "person": "dev"}));
    session.finish().says("stopped by lead");
}

#[test]
fn a_rule_that_forbids_everything_comes_with_no_restart_and_stops_tunnels_and_writes() {
    let team = Team::start();
    let job = team.job("0s");
    let tunnel = with_tunnel(&job);
    let session = Live::start(&mut job.session(STUBBORN));
    team.machine.write("shop.cedar", r#"@id("halt") @why("An incident.") forbid (principal, action, resource);"#);
    tunnel.join().unwrap();
    session.resume().fails("halt");
    assert!(!job.machine.has("late"));
}

#[test]
fn a_session_that_outlives_its_login_gets_rules_and_sends_its_log_but_no_new_one_starts() {
    let team = Team::start();
    let (laptop, lead) = (team.job("0s"), team.person("lead", "release"));
    team.log_in(&laptop.machine, "dev", "shop");
    let session = Live::start(&mut laptop.session(&format!("echo ready; read go; {RELEASE}; get http://other.test/b")));
    await_heartbeat(&team, &latest(&laptop));
    team.operate(&["revoke", "dev"]);
    laptop.run("true").exits(125).says("stockade login");
    team.machine.write(
        "shop.cedar",
        r#"@id("late") @why("No.") forbid (principal, action, resource) when { resource.tier > 2 };"#,
    );
    wait_until("it has the new rules", || logs(&laptop.machine)[0].1.contains(r#""event":"rules""#));
    session.resume().says("review-failed").never_says("lacks part");
    crate::records::assert_has_all(&lead, &laptop.machine);
}

#[test]
fn authority_changes_with_no_restart_and_a_faulty_file_is_left_aside() {
    let team = Team::start();
    let (dev, admin) = (team.person("dev", "shop"), team.person("admin", "admins"));
    let id = team.workload("shop:job").propose("shop", "a");
    dev.approve(&id).is(403);
    let configuration = team.machine.read("server.toml");
    team.machine.write("server.toml", format!("typo = 1\n{configuration}"));
    let check = || team.machine.stockade(&["serve", "check", "--config", "server.toml"]).finish();
    check().exits(125).says("typo");
    wait_until("the fault is shown", || admin.get("/").body.contains("is not in force"));
    dev.get("/api/v1/projects/shop/rules");

    team.machine.write("server.toml", configuration.replace("{ groups = ['release'] }]", "{ groups = ['shop'] }]"));
    check().succeeds();
    wait_until("it is taken up", || dev.proposal(&id)["team"]["may_decide"] == true);
    dev.get(&format!("/proposals/{id}")).says("group shop").never_says("group release");
    dev.approve(&id).is(200);
    admin.get("/").never_says("is not in force");
}
