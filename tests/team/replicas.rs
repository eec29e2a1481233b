//! Two replicas on one PostgreSQL, behind one address: nothing is lost, and nothing runs twice.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Stdio;
use std::thread;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::client::Client;
use crate::deciding::review;
use crate::records::assert_has_all;
use crate::scene::RELEASE;
use crate::support::{Daemon, Finish, Machine, Postgres, Run, free_port, wait_until};
use crate::team::Team;

struct Cluster {
    replicas: Vec<Daemon>,
    postgres: Postgres,
    ports: [u16; 2],
    team: Team,
}

impl Cluster {
    /// Both start at once, on an empty database.
    fn start() -> Self {
        let (machine, front, ports) =
            (Machine::new(), TcpListener::bind("127.0.0.1:0").unwrap(), [free_port(), free_port()]);
        let (postgres, url) = (Postgres::start(&machine), format!("http://{}", front.local_addr().unwrap()));
        machine.write("database.pem", &postgres.ca);
        let database = postgres.url() + "?sslmode=verify-full&sslrootcert=database.pem";
        let team = Team { database, url: url.clone(), ..Team::prepare(machine, &format!("url = '{url}'"), "") };
        let replicas = at_once(&ports, |port| team.replica(*port));
        thread::spawn(move || balance(&front, ports));
        Self { replicas, postgres, ports, team }
    }

    fn at(&self, replica: usize, client: &Client) -> Client {
        client.at(&format!("http://127.0.0.1:{}", self.ports[replica % 2]))
    }
}

/// Each connection goes to the next replica that takes it.
fn balance(front: &TcpListener, ports: [u16; 2]) {
    for (turn, client) in front.incoming().flatten().enumerate().take(100_000) {
        let Some(replica) = (turn..turn + 2).find_map(|turn| TcpStream::connect(("127.0.0.1", ports[turn % 2])).ok())
        else {
            continue;
        };
        for (mut from, mut to) in [(client.try_clone().unwrap(), replica.try_clone().unwrap()), (replica, client)] {
            thread::spawn(move || (to.set_nodelay(true), io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
        }
    }
}

fn at_once<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        items
            .iter()
            .map(|item| scope.spawn(|| work(item)))
            .collect::<Vec<_>>()
            .into_iter()
            .map(|done| done.join().unwrap())
            .collect()
    })
}

fn states(proposal: &Value) -> Vec<&str> {
    proposal["steps"].as_array().unwrap().iter().map(|step| step["state"].as_str().unwrap()).collect()
}

#[test]
fn of_racing_proposals_approvals_and_claims_one_each_counts() {
    let cluster = Cluster::start();
    let (team, turns) = (&cluster.team, [0, 1, 2, 3, 4, 5]);
    let (job, leads) = (team.workload("shop:job"), ["one", "two", "three"].map(|name| team.person(name, "release")));
    for round in 0..8 {
        let mut ids = at_once(&turns, |turn| cluster.at(*turn, &job).propose("shop", &round.to_string()));
        ids.dedup();
        let [id] = &ids[..] else { panic!("{ids:?}") };
        let won = |statuses: Vec<u16>| {
            assert_eq!(statuses.iter().filter(|status| **status != 409).collect::<Vec<_>>(), [&200])
        };
        won(at_once(&turns, |turn| cluster.at(*turn, &leads[turn % 3]).approve(id).status));
        won(at_once(&turns, |turn| cluster.at(*turn, &job).step(id, "approved", "executing").status));
        assert_eq!(states(&job.proposal(id)), ["pending", "approved", "executing"]);
    }
    assert_eq!(team.stranger().get("/.well-known/jwks.json").json()["keys"].as_array().unwrap().len(), 1);

    let first = team.job("0s");
    first.run(RELEASE).says("is pending");
    let (id, runners) = (team.await_pending(&leads[0]), turns.map(|_| team.later_job(&first)));
    leads[0].approve(&id).is(200);
    let statuses = at_once(&runners, |runner| review(runner, &["execute", &id]).status);
    assert_eq!((first.effects(), statuses.iter().filter(|status| **status == Some(0)).count()), (1, 1), "{statuses:?}");
    runners.iter().for_each(|runner| assert_has_all(&leads[0], runner));
    for page in [
        "/",
        "/proposals",
        "/sessions",
        "/report",
        &format!("/proposals/{id}"),
        &format!("/api/v1/proposals?id={}", &id[..6]),
    ] {
        leads[0].get(page).says("shop");
    }
}

#[test]
fn a_held_call_outlasts_a_replica_killed_mid_decision_and_a_database_crash() {
    let mut cluster = Cluster::start();
    let (job, lead) = (cluster.team.job("2m"), cluster.team.person("lead", "release"));
    let held = job
        .session(&RELEASE.replace("get ", "get -m 120 "))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let id = cluster.team.await_pending(&lead);
    let (route, verdict) = (format!("POST /api/v1/proposals/{id}/decisions"), lead.verdict(&id, true));

    // The decision has taken the lock and been signed when its write has to wait for this.
    let mut psql = cluster.team.machine.command("psql");
    let mut blocker =
        psql.args(["-XAtq", &cluster.postgres.url()]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    blocker.stdin.as_mut().unwrap().write_all(b"BEGIN; SELECT id FROM proposals FOR UPDATE;\n").unwrap();
    BufReader::new(blocker.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    let (doomed, sent, copy) = (cluster.at(0, &lead), route.clone(), verdict.clone());
    let deciding = thread::spawn(move || doomed.call(&sent, copy));
    let waiting =
        "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE 'INSERT INTO proposals%'";
    wait_until("it is half made", || {
        cluster.postgres.psql(&cluster.team.machine, waiting).finish().stdout.trim() == "1"
    });
    cluster.replicas.remove(0).stop(Signal::SIGKILL);
    deciding.join().unwrap().is(0);
    drop(blocker.stdin.take());
    blocker.wait().unwrap();

    cluster.postgres.crash();
    cluster.team.stranger().call("GET /healthz", "").is(503);
    lead.call(&route, &verdict).is(503).says("Try again");
    cluster.postgres.resume(&cluster.team.machine);
    assert_eq!((states(&lead.proposal(&id)), job.effects()), (vec!["pending"], 0));

    cluster.replicas.push(cluster.team.replica(cluster.ports[0]));
    for replica in 0..2 {
        cluster.at(replica, &lead).call(&route, &verdict).is(200);
    }
    Run::from(held.wait_with_output().unwrap()).succeeds().says("[201]");
    assert_eq!((states(&lead.proposal(&id)), job.effects()), (vec!["pending", "approved", "executing", "done"], 1));
    assert_has_all(&lead, &job.machine);
}

#[test]
fn a_database_s_certificate_is_verified() {
    let machine = Machine::new();
    let postgres = Postgres::start(&machine);
    let mut serve = machine.stockade(&["serve", "--listen", "127.0.0.1:0"]);
    serve.env("STOCKADE_DATABASE", postgres.url() + "?sslmode=require").finish().exits(125).says("certificate");
}

#[test]
fn an_order_at_one_replica_stops_a_session_at_either_and_the_feed_is_the_same_at_both() {
    let cluster = Cluster::start();
    let (job, lead) = (cluster.team.job("0s"), cluster.team.person("lead", "release"));
    let readers = [0, 1].map(|replica| cluster.at(replica, &lead));
    crate::feed::assert_feed_loses_and_repeats_nothing(&cluster.team, &readers);
    for reader in &readers {
        let session = crate::support::Live::start(&mut job.session("echo ready; read go"));
        let id = crate::orders::latest(&job);
        crate::orders::await_state(reader, &id, "running");
        reader.call("POST /api/v1/orders", serde_json::json!({"action": "stop", "session": id})).is(200);
        session.finish().says("stopped by lead");
    }
}
