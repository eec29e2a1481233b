//! Statements whose class is easy to get wrong, against the server.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::database::Database;
use crate::support::{Live, Server, reply};
use crate::{PROFILE, edit_profile};

#[test]
fn what_only_looks_harmless_is_refused_and_what_only_looks_grave_is_not() {
    let database = Database::start("staging");
    database.as_owner("ALTER TABLE users ADD identity int, ADD expression int, ADD ts_status int, ADD owner int");
    database.refuses(&[
        ("delete-data", "ALTER TABLE users DROP identity"),
        ("delete-data", "ALTER TABLE users DROP expression"),
        ("read-secret", "SELECT * FROM information_schema.user_mapping_options"),
        ("change-controls", "SET session_replication_role = replica"),
        ("change-controls", "SELECT set_config('session_' || 'replication_role', 'replica', false)"),
        ("change-controls", "SELECT set_config(E'pgaudit.log', 'none,none', false)"),
        ("change-controls", "ALTER TABLE users DISABLE TRIGGER ALL"),
    ]);
    let at_login = r"PGOPTIONS='--session-replic\ation-role=replica' psql -XAtc 'SHOW session_replication_role'";
    database.inside(at_login).fails("Rule: change-controls");
    database
        .psql(&["SELECT u.ts_status FROM users u", "ALTER TABLE users RENAME COLUMN owner TO keeper"])
        .succeeds()
        .never_says("ERROR");

    edit_profile(&database.machine, "staging", "test");
    let fixtures = ["ALTER TABLE users DISABLE TRIGGER ALL", "SET session_replication_role = replica"];
    database.psql(&fixtures).succeeds().never_says("ERROR");
    database.inside(at_login).succeeds().says("replica");
    database.refuses(&[("change-controls", "ALTER TABLE users DISABLE TRIGGER ALL, OWNER TO guest")]);
}

#[test]
fn a_transaction_that_asks_to_write_in_production_begins_and_only_reads() {
    let database = Database::start("production");
    let before = database.state();
    let program = r#"
for begin in [query("BEGIN READ WRITE"), run("START TRANSACTION READ /**/ WRITE") + SYNC, query("BEGIN; SET TRANSACTION READ WRITE")]:
    replies = Client().exchange(begin, query("SELECT 'rows: ' || count(*) FROM users"), query("SELECT wipe()"), query("COMMIT"))
    errors = [reply for reply in replies if reply.startswith("E")]
    assert "rows: 3" in str(replies) and len(errors) == 1 and "in a read-only transaction" in errors[0], replies"#;
    database.raw(program).succeeds();
    assert_eq!(database.state(), before);
}

#[test]
fn dropping_with_cascade_is_for_the_sessions_own_tables() {
    let database = Database::start("staging");
    database.as_owner("ALTER TABLE users ADD note text");
    let own = [
        "CREATE TABLE mine (id int, note text)",
        "ALTER TABLE mine ALTER id TYPE bigint",
        "ALTER TABLE users ALTER note TYPE varchar",
        "ALTER TABLE mine RENAME TO renamed",
        "ALTER TABLE renamed DROP COLUMN note CASCADE",
        "DROP TABLE renamed CASCADE",
    ];
    database.psql(&own).succeeds().never_says("ERROR");
    let parent = "CREATE TABLE parent AS SELECT id FROM users; ALTER TABLE parent ADD PRIMARY KEY (id)";
    database
        .psql(&[parent, "ALTER TABLE users ADD FOREIGN KEY (id) REFERENCES parent", "TRUNCATE parent CASCADE"])
        .fails("Rule: delete-data");
    for tricks in [
        &["DROP TABLE users CASCADE"][..],
        &["CREATE TABLE base (id int)", "ALTER TABLE users INHERIT base", "DROP TABLE base CASCADE"],
        &[
            "CREATE TABLE top (id int)",
            "CREATE TABLE middle () INHERITS (top)",
            "ALTER TABLE users INHERIT middle",
            "DROP TABLE top CASCADE",
        ],
        &[
            "CREATE TABLE cell (x text)",
            "ALTER TABLE users ALTER note TYPE cell USING ROW(note)",
            "DROP TABLE cell CASCADE",
        ],
        &["CREATE TABLE core (x text)", "CREATE DOMAIN wrapped AS core", "DROP TABLE core CASCADE"],
        &["SET search_path = public, pg_temp", "CREATE TEMP TABLE users (id int)", "DROP TABLE users"],
        &[
            "SELECT set_config('search_path', 'public, pg_' || 'temp', false)",
            "CREATE TEMP TABLE users (id int)",
            "DROP TABLE users",
        ],
        &["CREATE TABLE hidden (id int)", "CREATE SCHEMA earlier", "DROP TABLE hidden"],
        &[
            "CREATE TABLE gone (id int)",
            "BEGIN",
            "DROP TABLE gone",
            "ALTER TABLE users RENAME TO gone",
            "DROP TABLE gone",
        ],
    ] {
        database.psql(tricks).fails("Rule: delete-data");
    }
    assert_eq!(database.as_owner("SELECT count(*) FROM users"), "3");
}

#[test]
fn a_search_path_that_only_seems_to_be_set_earns_no_table() {
    let database = Database::start("staging");
    database.as_owner("CREATE SCHEMA empty");
    let (set, make) = ("SELECT set_config('search_path', 'empty', false)", "CREATE TABLE users (id int)");
    database.psql(&[set, make, "DROP TABLE users"]).succeeds();
    let atomic = "CREATE FUNCTION one() RETURNS int LANGUAGE sql BEGIN ATOMIC SELECT 1; END";
    for script in [
        format!(r#"psql -Xc "{set}" -c "{make}"; psql -Xc "{set} WHERE false" -c 'DELETE FROM users'"#),
        format!(r#"psql -Xc "SET LOCAL search_path = empty; {atomic}; {make}" -c 'DELETE FROM users'"#),
    ] {
        database.inside(&script).fails("Rule: delete-data");
        database.as_owner("DROP TABLE empty.users");
    }
    assert_eq!(database.as_owner("SELECT count(*) FROM users"), "3");
}

#[test]
fn a_read_is_refused_on_an_open_connection_once_the_decision_point_denies_it() {
    let database = Database::start("staging");
    let allows = Arc::new(AtomicBool::new(true));
    let answer = Arc::clone(&allows);
    let point = Server::start(None, move |_| {
        let decision = answer.load(Ordering::SeqCst);
        async move { reply(200, format!(r#"{{"decision": {decision}}}"#)) }
    });
    let setting = format!("policy.authzen.endpoint = 'http://{}'\nreview.ask", point.address);
    edit_profile(&database.machine, "review.ask", &setting);
    let program = r#"
import psycopg
db = psycopg.connect(autocommit=True)
db.execute("PREPARE later AS SELECT * FROM users")
reads = ["SELECT * FROM users", "EXECUTE later"]
assert all(len(db.execute(sql).fetchall()) == 3 for sql in reads * 2)
print("ready", flush=True)
input()
for sql in reads:
    try:
        db.execute(sql)
    except psycopg.errors.InsufficientPrivilege as error:
        print(sql, str(error).splitlines()[1])"#;
    database.machine.write("client.py", program);
    let session = Live::start(&mut database.machine.session(PROFILE, "driver-python client.py"));
    allows.store(false, Ordering::SeqCst);
    session.resume().succeeds().says("users Rule: decision-point").says("later Rule: decision-point");
}
