//! The database alone gives away no signing key and no payload.

use crate::support::{Finish, Machine, Run};
use crate::team::Team;

const KEYS: [&str; 2] = ["fake-first-key-0123456789-0123456789", "fake-second-key-0123456789-0123456789"];

fn stored(team: &Team) -> Vec<String> {
    let database = rusqlite::Connection::open(team.machine.workspace.join("server.db")).unwrap();
    let query = "SELECT parcel FROM payloads UNION ALL SELECT pem FROM token_keys UNION ALL SELECT value FROM settings WHERE name = 'decision_seed'";
    database.prepare(query).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

fn refused_start(team: &Team) -> Run {
    team.machine
        .stockade(&["serve", "--config", "server.toml", "--database", "server.db", "--listen", "127.0.0.1:0"])
        .finish()
        .exits(125)
}

#[test]
fn keys_and_payloads_open_only_with_the_key_and_that_can_be_changed() {
    let mut team = Team::prepare(Machine::new(), "", "");
    team.machine.write("server.db.key", format!("{}\r\n", KEYS[0]));
    team.resume();
    let job = team.workload("shop:job");
    let payload = format!("/api/v1/proposals/{}/payload", job.propose("shop", "https://api.test/fake-payload"));
    let key = job.get("/api/v1/projects/shop/rules").json()["key"].clone();
    team.stop();
    let first = stored(&team);
    assert!(
        first.len() >= 3 && first.iter().all(|value| value.starts_with("sealed:") && !value.contains("fake-payload")),
        "{first:?}"
    );

    team.machine.outside("rm server.db.key");
    refused_start(&team).says("key");
    assert!(!team.machine.has("server.db.key"));
    for (text, why) in [(KEYS[1], "key"), ("short", "32")] {
        team.machine.write("server.db.key", text);
        refused_start(&team).says(why);
    }

    team.machine.write("server.db.key", format!("{}\n{}\n", KEYS[1], KEYS[0]));
    team.resume();
    crate::support::wait_until("all is under the new key", || {
        stored(&team).iter().all(|value| value[..20] != first[0][..20])
    });
    team.restart_with("server.db.key", KEYS[1]);
    job.get(&payload).says("fake-payload");
    assert_eq!(job.get("/api/v1/projects/shop/rules").json()["key"], key);
}
