//! Starting, stopping, limits and bad input.

use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::client::Client;
use crate::support::{Daemon, Finish, Machine, TestCa, free_port, wait_until};
use crate::team::Team;

#[test]
fn with_no_configuration_it_prints_a_link_that_makes_one_administrator() {
    let (machine, listen) = (Machine::new(), format!("127.0.0.1:{}", free_port()));
    let start = || {
        let mut server = machine.stockade(&["serve", "--listen", &listen]);
        server.stdout(File::create(machine.workspace.join("said")).unwrap()).stderr(Stdio::null());
        Daemon::start(&mut server, &machine, &[&format!("http://{listen}/healthz")])
    };
    let (server, stranger) = (start(), Client { url: format!("http://{listen}"), headers: Vec::new() });
    let secret = machine.read("said").trim().rsplit_once('?').unwrap().1.to_owned();
    stranger.call("GET /api/v1/proposals", "").is(401);
    stranger.call("POST /access/v1/evaluation", "{}").is(401);
    stranger.get(&format!("/login/link?{secret}"));
    let cookie =
        stranger.call("POST /login/link", &secret).is(303).says("HttpOnly; SameSite=Lax").between("set-cookie: ", ';');
    stranger.call("POST /login/link", &secret).is(403).says("has been used");
    assert_eq!(machine.state.join("server.db").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(server.stop(Signal::SIGTERM), Some(0));

    let _server = start();
    assert!(!machine.read("said").contains("secret="));
    stranger.with(&format!("Cookie: {cookie}")).get("/api/v1/login").says(r#""projects":["default"]"#);
}

#[test]
fn a_stop_answers_those_who_wait_and_each_line_of_its_log_is_json() {
    let mut team = Team::start();
    let job = team.workload("shop:job");
    let id = job.propose("shop", "a");
    let waiter = std::thread::spawn(move || job.call(&format!("GET /api/v1/proposals/{id}?steps=1&wait=25"), ""));
    wait_until("it waits", || team.stranger().get("/metrics").body.contains("stockade_waiting 1"));
    team.stranger().get("/metrics").says(r#"route="/api/v1/proposals",status="200"} 1"#).never_says("shop");
    team.stop();
    waiter.join().unwrap().is(200).says("pending");
    let log: Vec<Value> =
        team.machine.read("server.log").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(log.last().unwrap()["all_answered"], true);
    assert!(log.iter().any(|line| line["caller"] == "the workload ci (shop:job)"));
}

#[test]
fn it_speaks_tls_itself_and_a_session_verifies_that() {
    let (mut team, ca) =
        (Team::prepare(Machine::new(), "tls = { certificate = 'cert.pem', key = 'key.pem' }", ""), TestCa::new());
    let (certificate, key) = ca.issue(&["127.0.0.1"]);
    team.machine.write("cert.pem", certificate.pem());
    team.machine.write("key.pem", key.serialize_pem());
    team.url = team.url.replace("http:", "https:");
    let mut server = team.machine.stockade(&[
        "serve",
        "--config",
        "server.toml",
        "--database",
        "server.db",
        "--listen",
        &team.url[8..],
    ]);
    let _server = Daemon::start(
        server.stdout(Stdio::null()).stderr(Stdio::null()),
        &team.machine,
        &["-k", &format!("{}/healthz", team.url)],
    );
    assert!(team.browser("dev", "shop").headers[0].contains("__Host-stockade="));
    let job = team.job("0s");
    job.run("true").exits(125).says("certificate");
    job.machine.write("../team.pem", &ca.pem);
    job.edit_profile("[server]", "[server]\nca = 'team.pem'");
    job.run("true").succeeds();
}

#[test]
fn too_much_gets_413_or_429_and_lists_are_paged() {
    let team = Team::start();
    let job = team.workload("shop:job");
    job.call("POST /access/v1/evaluation", " ".repeat(257 << 10)).is(413);
    job.with("Transfer-Encoding: chunked").call("POST /api/v1/attempts", " ".repeat(257 << 10)).is(413);
    job.with("Content-Length: 17000000").call("POST /api/v1/proposals", "").is(413);
    job.call("POST /api/v1/proposals", "{").is(400);
    job.call("GET /api/v1/proposals/%00", "").is(400);
    job.call("GET /api/v1/proposals?cursor=x", "").is(400);
    let ids: Vec<_> = (0..5).map(|target| job.propose("shop", &target.to_string())).collect();
    let (mut listed, mut cursor) = (Vec::new(), Some("0".to_owned()));
    while let Some(from) = cursor {
        let page = job.get(&format!("/api/v1/proposals?limit=2&cursor={from}")).json();
        listed.push(
            page["items"]
                .as_array()
                .unwrap()
                .iter()
                .map(|item| item["id"].as_str().unwrap().to_owned())
                .collect::<Vec<_>>(),
        );
        cursor = page["next"].as_str().map(str::to_owned);
    }
    assert_eq!(listed, ids.chunks(2).collect::<Vec<_>>());

    let mut team = Team::with("requests_per_second = 5", "");
    let proxied = format!("behind_proxy = true\nurl = '{}'\n{}", team.url, team.machine.read("server.toml"));
    team.restart_with("server.toml", &proxied);
    team.stranger()
        .with("X-Forwarded-For: 192.0.2.9, 192.0.2.1")
        .call("GET /healthz?[1-60]", "")
        .says("429 Too Many")
        .says("retry-after: 1");
    team.stranger().with("X-Forwarded-For: 192.0.2.1, 192.0.2.2").get("/healthz");
    team.workload("shop:job").with("X-Forwarded-For: 192.0.2.1").get("/api/v1/proposals");
}

#[test]
fn a_mistake_in_its_settings_stops_the_start_and_is_named() {
    let machine = Machine::new();
    machine.write("bad.cedar", "forbid (principal, action, resource) when { resource.nam == 1 };");
    let serve = |flags: &[&str]| machine.stockade(&["serve"]).args(flags).finish().exits(125);
    for (text, cause) in [
        ("version = 2", "Upgrade it"),
        ("\u{feff}# saved on Windows\r\nadmins = []\r\n", "server.toml:2: unknown field `admins`"),
        ("url = 'http://stockade.test'", "Use https"),
        ("retention = '90'", "not a length of time"),
        ("projects.a.rules = ['bad.cedar']", "bad.cedar:1"),
        ("projects.a.workloads.ci = { issuer = 'https://a.test', claims.sub = '*' }", "any token of its issuer"),
        ("projects.a.tokens = [{ audience = 'a', workloads = ['ci'] }]", "no workload `ci`"),
        ("projects.a.authority = [{ groups = [] }]", "needs a group"),
        ("login = { issuer = 'https://a.test', client_id = 'a', client_secret.env = 'UNSET' }", "UNSET is missing"),
        ("projects.a.authority = [{ groups = ['a'] }, { groups = ['b'], verbs = ['deploy'] }]", "entry 2 never counts"),
        ("projects.a.webhook = { url = 'https://a.test/fake-secret', secret = 'fake-secret' }", "Say where it is"),
        ("behind_proxy = true", "a proxy needs it"),
        ("tls = { certificate = 'bad.cedar', key = 'bad.cedar' }", "in PEM form"),
    ] {
        machine.write("server.toml", text);
        serve(&["--config", "server.toml"]).says(cause).never_says("fake-secret");
    }
    serve(&["--config", "absent.toml"]).says("absent.toml");
    serve(&["--listen", "0.0.0.0:0"]).says("in the clear");
    serve(&["--listen", "127.0.0.1:0", "--database", "bad.cedar"]).says("not a database");
    serve(&[
        "--listen",
        "127.0.0.1:0",
        "--database",
        &format!("postgres://a:fake-password@127.0.0.1:{}/a", free_port()),
    ])
    .says("PostgreSQL")
    .never_says("fake-password");

    let mut team = Team::start();
    team.machine.stockade(&["serve", "--listen", &team.url[7..]]).finish().exits(125).says("--listen");
    team.stop();
    team.sql("INSERT INTO migrations VALUES (99)");
    team.machine
        .stockade(&["serve", "--listen", "127.0.0.1:0", "--database", "server.db"])
        .finish()
        .exits(125)
        .says("newer Stockade");
}
