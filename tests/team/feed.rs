//! What a SIEM gets: OTLP from a session or the server, and a feed with a cursor.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use http_body_util::BodyExt;
use serde_json::Value;

use crate::client::Client;
use crate::support::{Finish, Machine, Server, reply, wait_until};
use crate::team::{Team, logs};

/// While it is down, it answers 503, or if it `hangs`, never.
struct Collector {
    server: Server,
    is_down: Arc<AtomicBool>,
    bodies: Arc<Mutex<Vec<bytes::Bytes>>>,
}

impl Collector {
    fn start(hangs: bool) -> Self {
        let (is_down, bodies) = (Arc::new(AtomicBool::new(false)), Arc::new(Mutex::new(Vec::new())));
        let shared = (Arc::clone(&is_down), Arc::clone(&bodies));
        let server = Server::start(None, move |request| {
            let (is_down, bodies) = shared.clone();
            async move {
                let body = request.into_body().collect().await.unwrap().to_bytes();
                match is_down.load(Ordering::SeqCst) {
                    true if hangs => std::future::pending().await,
                    true => return reply(503, ""),
                    false => bodies.lock().unwrap().push(body),
                }
                reply(200, "")
            }
        });
        Self { server, is_down, bodies }
    }

    fn table(&self, machine: &Machine) -> String {
        let token = machine.write("../collector-token", "Bearer fake-collector-token\n");
        format!("otlp = {{ endpoint = 'http://{}', headers.Authorization.file = {token:?} }}\n", self.server.address)
    }

    fn decoded(&self, machine: &Machine) -> Vec<Value> {
        let bodies = self.bodies.lock().unwrap().clone();
        let files = bodies.iter().enumerate().map(|(index, body)| machine.write(format!("../otlp/{index}"), body));
        machine
            .command("otel-python")
            .args(["-c", include_str!("otlp.py")])
            .args(files)
            .finish()
            .succeeds()
            .json_lines()
    }

    /// It has each line of each log, once.
    fn has_all_of(&self, machine: &Machine) -> bool {
        let mut got =
            Vec::from_iter(self.decoded(machine).iter().map(|record| record["body"].as_str().unwrap().to_owned()));
        got.sort();
        got == Vec::from_iter(lines(machine))
    }
}

fn lines(machine: &Machine) -> BTreeSet<String> {
    logs(machine).iter().flat_map(|(_, log)| log.lines().map(str::to_owned)).collect()
}

#[test]
fn a_session_sends_its_log_as_otlp_and_a_dead_collector_loses_none_of_it() {
    let (machine, collector) = (Machine::new(), Collector::start(true));
    machine.write("../profile.toml", collector.table(&machine));
    let run = || machine.inside(&["-p", "../profile.toml"], "curl -s http://other.test/; cat ~/collector-token; env");
    run().never_says("lacks part").never_says("fake-collector-token");
    assert!(collector.has_all_of(&machine));
    let refusal = collector.decoded(&machine).into_iter().find(|record| record["stockade.verdict"] == "deny").unwrap();
    assert_eq!(
        [&refusal["service.name"], &refusal["event"], &refusal["stockade.rule"]],
        ["stockade", "stockade.decision", "unlisted-host"]
    );
    assert!(
        refusal["severity"] == 13 && refusal["time"].as_u64() > Some(0) && refusal["session.id"] == logs(&machine)[0].0
    );
    let seen = &collector.server.seen()[0];
    assert_eq!(
        (seen.target.as_str(), seen.headers["authorization"].as_bytes()),
        ("/v1/logs", &b"Bearer fake-collector-token"[..])
    );

    collector.is_down.store(true, Ordering::SeqCst);
    run().says("unlisted-host").says("the collector lacks part of this log");
    collector.is_down.store(false, Ordering::SeqCst);
    machine.stockade(&["upload", "-p", "../profile.toml"]).finish().succeeds();
    assert!(collector.has_all_of(&machine));
}

#[test]
fn the_server_sends_what_a_workload_has_uploaded_across_an_outage_and_a_restart() {
    let (machine, collector) = (Machine::new(), Collector::start(false));
    let table = collector.table(&machine);
    let mut team = Team::prepare(machine, &table, "");
    team.resume();
    let job = team.job("0s");
    job.run("get http://other.test/").succeeds();
    wait_until("the collector has it", || collector.has_all_of(&job.machine));
    assert!(collector.decoded(&job.machine).iter().all(|record| record["stockade.project"] == "shop"));

    collector.is_down.store(true, Ordering::SeqCst);
    let before = collector.server.seen().len();
    job.run("get http://other.test/").succeeds().never_says("lacks part");
    wait_until("it has been tried", || collector.server.seen().len() > before);
    team.stop();
    collector.is_down.store(false, Ordering::SeqCst);
    team.resume();
    wait_until("the collector has the rest", || collector.has_all_of(&job.machine));
}

/// Until there is no more. Each record is like `SESSION SEQ`.
pub fn read_feed(reader: &Client, project: &str, cursor: &mut String) -> Vec<String> {
    let mut found = Vec::new();
    for _ in 0..1000 {
        let from = if cursor.is_empty() { String::new() } else { format!("&cursor={cursor}") };
        let page = reader.get(&format!("/api/v1/projects/{project}/feed?limit=37{from}")).json();
        found.extend(page["items"].as_array().unwrap().iter().map(|item| name_of(&item["record"])));
        *cursor = page["next"].as_str().unwrap().into();
        if page["has_more"] == false {
            break;
        }
    }
    found
}

fn name_of(record: &Value) -> String {
    format!("{} {}", record["session"], record["seq"])
}

/// `readers` take turns, while four sessions write.
pub fn assert_feed_loses_and_repeats_nothing(team: &Team, readers: &[Client]) {
    let (job, mut cursor, mut got) = (team.job("0s"), String::new(), Vec::new());
    let script = "for n in 1 2 3 4 5; do get 'http://other.test/[1-20]' >/dev/null; sleep 0.1; done";
    let mut sessions = [(); 4].map(|()| job.session(script).spawn().unwrap());
    let mut turns = readers.iter().cycle();
    wait_until("they have ended", || {
        let have_ended = sessions.iter_mut().all(|session| session.try_wait().unwrap().is_some());
        got.extend(read_feed(turns.next().unwrap(), "shop", &mut cursor));
        have_ended
    });
    let mut written =
        Vec::from_iter(lines(&job.machine).iter().map(|line| name_of(&serde_json::from_str(line).unwrap())));
    assert_eq!(read_feed(&readers[0], "shop", &mut String::new()), got);
    got.sort();
    written.sort();
    assert!(written.len() > 400 && got == written, "{} of {}", got.len(), written.len());
}

#[test]
fn a_workload_that_may_export_reads_each_record_once() {
    let team = Team::with(
        "",
        "workloads.siem = { issuer = 'https://platform.test', keys = 'keys.json', claims.sub = 'siem', export = true }",
    );
    let siem = team.workload("siem");
    assert_feed_loses_and_repeats_nothing(&team, std::slice::from_ref(&siem));
    team.workload("shop:job").call("GET /api/v1/projects/shop/feed", "").is(403);
    siem.call("GET /api/v1/projects/bank/feed", "").is(404);
    siem.call("GET /api/v1/projects/shop/feed?cursor=0-99999999", "").is(400).says("cursor");
}
