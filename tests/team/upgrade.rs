//! The database of the first release is migrated whole, on SQLite and on PostgreSQL.

use rusqlite::types::Value;

use crate::feed::read_feed;
use crate::support::{Finish, Machine, Postgres, wait_until};
use crate::team::Team;

const TABLES: &str = "SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY rowid";

/// With that release's database as `server.db`.
fn released() -> Team {
    let team = Team::prepare(Machine::new(), "projects.default.members = ['old']", "");
    team.machine.write("home.tar.gz", include_bytes!("../formats/1/home.tar.gz"));
    team.machine.outside("mkdir home; tar xf home.tar.gz -C home; mv home/.local/state/stockade/server.db* .");
    team
}

fn column(team: &Team, query: &str) -> Vec<String> {
    let database = rusqlite::Connection::open(team.machine.workspace.join("server.db")).unwrap();
    let mut statement = database.prepare(query).unwrap();
    let width = statement.column_count();
    let literal = |value| match value {
        Value::Integer(number) => number.to_string(),
        Value::Text(text) if width == 1 => text,
        Value::Text(text) => format!("'{}'", text.replace('\'', "''")),
        other => panic!("{other:?}"),
    };
    let row = |row: &rusqlite::Row<'_>| Ok(Vec::from_iter((0..width).map(|at| literal(row.get_unwrap(at)))).join(", "));
    statement.query_map([], row).unwrap().map(Result::unwrap).collect()
}

fn assert_opens_whole(team: &mut Team) {
    let lines = column(team, "SELECT line FROM records");
    let (sessions, proposals) = (column(team, "SELECT id FROM sessions"), column(team, "SELECT id FROM proposals"));
    assert!(sessions.len() == 3 && proposals.len() == 3);
    team.resume();
    let person = team.person("reader", "old");
    let mut exported = Vec::from_iter(person.get("/api/v1/projects/default/records").body.lines().map(str::to_owned));
    exported.retain(|line| lines.contains(line));
    assert_eq!((exported.len(), read_feed(&person, "default", &mut String::new()).len()), (lines.len(), lines.len()));

    let found = person.get("/api/v1/sessions?q=curl&rule=deploy&state=ended").json();
    assert_eq!([&found["total"], &found["items"][0]["asked"]], [3, 1]);
    assert_eq!(person.get("/api/v1/proposals?rule=deploy&q=deploy/5").json()["total"], 1);
    let report = person.get("/api/v1/projects/default/report").json();
    assert_eq!([&report["sessions"], &report["asked"], &report["prompts"]], [3, 3, 3]);
    for id in sessions {
        person.get(&format!("/sessions/{id}")).says("api.test/deploy");
    }
    team.workload("shop:job").propose("shop", "new");
    team.stop();
    team.resume();
    assert_eq!(person.get("/api/v1/projects/default/report").json()["asked"], 3);
}

#[test]
fn on_sqlite_and_its_keys_are_then_encrypted() {
    let mut team = released();
    let plain = |team: &Team| column(team, "SELECT pem FROM token_keys WHERE pem LIKE '%PRIVATE%'").len();
    assert!(plain(&team) > 0);
    assert_opens_whole(&mut team);
    wait_until("they are encrypted", || plain(&team) == 0);
}

#[test]
fn on_postgresql() {
    let team = released();
    let postgres = Postgres::start(&team.machine);
    let mut script = format!(
        "{}\nDELETE FROM revision; CREATE TABLE migrations (version BIGINT PRIMARY KEY);\n",
        include_str!("../../server/src/db/1.sql")
    );
    for table in column(&team, TABLES) {
        script.extend(
            column(&team, &format!("SELECT * FROM {table}"))
                .iter()
                .map(|row| format!("INSERT INTO {table} VALUES ({row});\n")),
        );
    }
    postgres.psql(&team.machine, &script).finish().succeeds();
    assert_opens_whole(&mut Team { database: postgres.url(), ..team });
}
