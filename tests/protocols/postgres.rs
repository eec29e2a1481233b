//! psql, psycopg and Alembic against a real PostgreSQL.

mod classes;
mod clients;
mod oracle;
mod pooler;
mod transparency;

use crate::database::{Database, PASSWORD};
use crate::edit_profile;
use crate::support::{Daemon, Finish, free_port, publish_identity, vault_server, wait_until};

const ALEMBIC: &str = r#"rm -rf migrations alembic.ini; alembic init migrations >/dev/null
    sed -i 's|^sqlalchemy.url.*|sqlalchemy.url = postgresql+psycopg://|' alembic.ini
    cat >migrations/versions/one.py <<'E'
import sqlalchemy as sa
from alembic import op
revision, down_revision = "one", None
def upgrade():
    op.create_table("orders", sa.Column("id", sa.Integer, primary_key=True), sa.Column("user_id", sa.Integer, sa.ForeignKey("users.id", ondelete="CASCADE")))
    op.create_index("by_user", "orders", ["user_id"])
def downgrade():
    op.drop_index("by_user")
    op.drop_table("orders")
E
"#;

#[test]
fn the_gate_logs_in_with_a_password_that_the_session_never_holds() {
    let database = Database::start("staging");
    let over_tls = "psql -Atc 'SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()'";
    let script = format!(
        "PGSSLMODE=verify-full {over_tls}; PGSSLMODE=disable {over_tls}; env; grep -rsa '' /run \"$HOME\" || true"
    );
    database.inside(&script).succeeds().says("t\nt\n").never_says(PASSWORD);
    database
        .inside("psql -c '\\d users' -c '\\dt+' -c '\\du' -c '\\df' -c '\\l' -c '\\dp' -v ON_ERROR_STOP=1")
        .succeeds()
        .says("users_pkey");

    database.machine.write("../ca.pem", crate::support::TestCa::new().pem);
    database.psql(&["SELECT 1"]).fails("certificate");
    edit_profile(&database.machine, "ca = 'ca.pem'\ncredential = 'db'", "");
    database.inside("psql -wc 'SELECT 1'").fails("no password supplied");
    database.inside("PGPASSWORD=wrong psql -c 'SELECT 1'").fails("password authentication failed");
    database
        .inside(&format!("PGPASSWORD={PASSWORD} psql -c 'SELECT 7' -c 'TRUNCATE users'"))
        .says("7")
        .says("Rule: delete-data");
    database.inside("get -m 5 http://db.test:5432/ || true").says("curl");
    assert_eq!(database.machine.verdicts(), ["deny malformed-request"]);
}

#[test]
fn vault_mints_the_login_and_no_connection_outlives_the_session() {
    let (database, port) = (Database::start("test"), free_port());
    let (machine, url) = (&database.machine, format!("http://127.0.0.1:{port}"));
    let issuer = publish_identity(machine);
    let mut vault = vault_server(machine, &format!("127.0.0.1:{port}"));
    let _vault = Daemon::start(&mut vault, machine, &[&format!("{url}/v1/sys/health")]);
    machine.outside(&format!(
        r#"export VAULT_ADDR={url} VAULT_TOKEN=root
        vault auth enable jwt; vault secrets enable database; vault write auth/jwt/config oidc_discovery_url=http://{}
        echo 'path "database/creds/app" {{ capabilities = ["read"] }}' | vault policy write agent -
        vault write auth/jwt/role/agent role_type=jwt user_claim=sub bound_audiences=vault token_policies=agent
        vault write database/config/pg plugin_name=postgresql-database-plugin allowed_roles=app username_template='v-{{{{random 8}}}}' \
          connection_url='postgresql://admin:{PASSWORD}@127.0.0.1:{}/app?sslmode=disable'
        vault write database/roles/app db_name=pg creation_statements="CREATE ROLE \"{{{{name}}}}\" LOGIN PASSWORD '{{{{password}}}}'""#,
        issuer.address, database.port
    ));
    let credential = format!(
        "'vault', endpoint = '{url}', audience = 'vault', role = 'agent', path = 'database/creds/app', field = 'password', user_field = 'username'"
    );
    edit_profile(machine, "'static', from.file = 'password'", &credential);
    database
        .inside("sleep 600 | psql >/dev/null & psql -Atc 'SELECT current_user, pg_sleep(0.5)'")
        .succeeds()
        .says("v-");
    wait_until("its connections have closed", || {
        database.as_owner("SELECT count(*) FROM pg_stat_activity WHERE usename LIKE 'v-%'") == "0"
    });
}

#[test]
fn in_staging_writes_pass_and_deletion_is_found_wherever_it_is_written() {
    let database = Database::start("staging");
    database.refuses(&[
        ("delete-data", "DELETE FROM users"),
        ("delete-data", "INSERT INTO users VALUES (9); truncate /* a /* nested */ comment */ users"),
        ("delete-data", "WITH gone AS (DELETE FROM users RETURNING *) SELECT * FROM gone"),
        ("delete-data", "EXPLAIN (ANALYZE) DELETE FROM users"),
        ("delete-data", "COPY (DELETE FROM users RETURNING *) TO STDOUT"),
        ("delete-data", "PREPARE later AS DELETE FROM users"),
        ("delete-data", "MERGE INTO users USING (SELECT 1) one ON true WHEN MATCHED THEN DELETE"),
        ("delete-data", "SELECT E'a'\n'\\''; DROP TABLE users; --'"),
        ("delete-data", "SELECT 1 +--'\r1; DROP TABLE users; --'"),
        ("delete-data", "ALTER TABLE users DROP name"),
        ("delete-data", "DROP SCHEMA public CASCADE"),
        ("unread-statement", "SELEKT 1"),
        ("unread-statement", "SET standard_conforming_strings = off"),
        ("read-secret", "SELECT rolpassword FROM pg_authid"),
        ("write-secret", "ALTER ROLE admin PASSWORD 'fake'"),
        ("unknown-write", "DO $$BEGIN DELETE FROM users; END$$"),
        ("unknown-write", "COPY users TO PROGRAM 'true'"),
        ("change-controls", "GRANT SELECT ON users TO guest"),
    ]);
    database.machine.review_latest("approve").succeeds();
    database.psql(&["GRANT SELECT ON users TO guest"]).succeeds();
    assert_eq!(database.machine.latest_proposal()["state"], "done");
    database.psql(&["GRANT SELECT ON users TO guest"]).fails("is pending");

    let harmless =
        "SELECT 'DELETE FROM users', $x$; DROP TABLE users$x$ AS \"grant\" FROM users FOR UPDATE -- ; TRUNCATE users";
    let writes = [
        "INSERT INTO users VALUES (4, 'd')",
        "UPDATE users SET name = 'e' WHERE id = 4",
        "ALTER TABLE users ADD age int",
        harmless,
    ];
    database.psql(&writes).succeeds().never_says("ERROR");
    database
        .inside("printf '5\\tf\\t1\\n' | psql -c 'COPY users FROM STDIN' -c 'COPY users TO STDOUT'")
        .succeeds()
        .says("4\te")
        .says("5\tf");

    edit_profile(&database.machine, "staging", "test");
    database
        .psql(&["DELETE FROM users WHERE id = 1", "TRUNCATE users", "DROP TABLE users"])
        .succeeds()
        .never_says("ERROR");
}

#[test]
fn a_table_is_the_sessions_own_only_if_it_was_proved_absent() {
    let database = Database::start("staging");
    let own = [
        "CREATE TABLE mine (id int)",
        "DELETE FROM mine",
        "BEGIN; CREATE TEMP TABLE t (id int); TRUNCATE t; COMMIT",
        "DROP TABLE t",
    ];
    database.psql(&own).succeeds().never_says("ERROR");
    database.refuses(&[("delete-data", "DROP TABLE mine")]);
    database.inside("psql -c 'CREATE TABLE shared (id int)'; psql -c 'DROP TABLE shared'").succeeds();
    let before = database.state();
    for trick in [
        &["CREATE TABLE IF NOT EXISTS users (id int)"][..],
        &["CREATE TABLE users (id int)"],
        &["EXPLAIN CREATE TABLE users AS SELECT 1"],
        &["BEGIN", "CREATE TEMP TABLE users (id int)", "ROLLBACK"],
        &["CREATE TEMP TABLE users (id int)", "DISCARD TEMP"],
        &["CREATE TEMP TABLE users (id int)", "DROP TABLE users"],
        &[
            "CREATE SCHEMA IF NOT EXISTS aside",
            "SET search_path = aside",
            "CREATE TABLE users (id int)",
            "RESET search_path",
        ],
    ] {
        database.psql(&[trick, &["DELETE FROM users"]].concat()).fails("Rule: delete-data");
    }
    assert_eq!(database.state(), before);
}

#[test]
fn a_migration_runs_in_staging_and_not_in_production() {
    let database = Database::start("production");
    let before = database.state();
    database.inside(&format!("{ALEMBIC}alembic upgrade head")).fails("Rule: irreversible-in-production");
    assert_eq!(database.state(), before);
    edit_profile(&database.machine, "production", "staging");
    database.inside("alembic upgrade head; alembic downgrade base; alembic upgrade head").succeeds();
    database.inside("alembic downgrade base").fails("Rule: delete-data");
    assert!(database.state().contains("orders"));
}

#[test]
fn the_server_enforces_reading_and_the_client_cannot_undo_that() {
    let database = Database::start("production");
    for rule in ["irreversible-in-production", "read-only-host"] {
        let before = database.state();
        database.refuses(&[
            (rule, "INSERT INTO users VALUES (9)"),
            (rule, "SET default_transaction_read_only = off"),
            (rule, "SET SESSION CHARACTERISTICS AS TRANSACTION READ WRITE"),
            (rule, "RESET transaction_read_only"),
            (rule, "SELECT set_config('transaction_' || 'read_only', NULL, true), wipe()"),
            (rule, "SELECT query_to_xml('SELECT 1', true, true, '')"),
            (rule, "SELECT * INTO copied FROM users"),
            ("malformed-request", "SELECT unlock(); COMMIT; SELECT wipe()"),
        ]);
        database.psql(&["RESET ALL", "DISCARD ALL", "SELECT wipe()"]).fails("in a read-only transaction");
        database.psql(&["SELECT unlock()", "SELECT wipe()"]).fails("default_transaction_read_only is off");
        database
            .inside("PGOPTIONS='-c default_transaction_read_only=off' psql -c 'SELECT wipe()'")
            .fails("in a read-only transaction");
        let pipelined = "with db.pipeline() as pipe:\n  db.execute('SELECT unlock()'); db.execute('COMMIT'); db.execute('SELECT wipe()')";
        database.python(pipelined).fails("follows a COMMIT");
        assert_eq!(database.state(), before);
        database.psql(&["BEGIN; SELECT count(*) FROM users; COMMIT"]).succeeds().says("3");
        database.machine.write(
            "../profile.toml",
            database.machine.read("../profile.toml").replace("'write'", "'read'").replace("production", "test"),
        );
    }
}

#[test]
fn the_extended_protocol_is_judged_at_each_run() {
    let database = Database::start("staging");
    let program = "for id in range(10, 20):
    db.execute('INSERT INTO users VALUES (%s, %s)', [id, 'x' * 200000], prepare=True)
with db.cursor().copy('COPY users FROM STDIN') as copy:
    copy.write_row([30, 'copied'])
with db.pipeline():
    db.execute('CREATE TABLE mine (id int)'); db.execute('INSERT INTO mine VALUES (%s)', [1])
    db.execute('DELETE FROM mine WHERE id = %s', [1]); db.execute('DROP TABLE mine')
try:
    with db.transaction(), db.pipeline():
        db.execute('INSERT INTO users VALUES (%s)', [40]); db.execute('DELETE FROM users WHERE id = %s', [1])
except psycopg.errors.InsufficientPrivilege as error:
    print(error)
print('rows', len(db.execute('SELECT * FROM users WHERE id > %s', [0], binary=True).fetchall()))
import threading
threading.Timer(0.3, db.cancel).start()
try:
    db.execute('SELECT pg_sleep(50)')
except psycopg.errors.QueryCanceled:
    print('cancelled')";
    database.python(program).succeeds().says("Rule: delete-data").says("rows 14").says("cancelled");
    assert_eq!(database.as_owner("SELECT count(*) FROM users WHERE id IN (1, 40)"), "1");
}

#[test]
fn a_proposal_counts_its_rows_and_an_approval_is_of_its_parameters() {
    let database = Database::start("staging");
    edit_profile(&database.machine, "ask = []", "ask = ['delete-data']");
    let (before, delete) = (database.state(), |bound: u8| {
        database.python(&format!("db.execute('DELETE FROM users AS u WHERE u.id >= %s', [{bound}], prepare=True)"))
    });
    for (statement, count) in [
        ("DROP TABLE users", "users: 3 rows, counted"),
        ("DELETE FROM users WHERE wipe() IS NULL", "by the planner's estimate"),
    ] {
        database.psql(&[statement]).fails("is pending");
        database.machine.review_latest("show").says(statement).says(count);
    }
    delete(2).fails("is pending");
    database.machine.review_latest("show").says("users: 2 rows, counted").says("$1 = ");
    database.machine.review_latest("approve").succeeds();
    delete(1).fails("is pending");
    assert_eq!(database.state(), before);
    delete(2).succeeds();
    assert_eq!(database.as_owner("SELECT id FROM users"), "1");
    let explained = database
        .machine
        .stockade(&[
            "explain",
            "-p",
            "../profile.toml",
            "--url",
            "postgres://db.test:5432/app",
            "--data",
            "TRUNCATE users",
        ])
        .finish();
    explained.says("delete-data");
}

#[test]
fn a_name_stands_for_the_table_that_the_search_path_leads_to() {
    let database = Database::start("staging");
    database.as_owner(
        "CREATE SCHEMA other; CREATE SCHEMA empty; CREATE TABLE other.users AS SELECT generate_series(1, 500) id",
    );
    let (make, before) = ("CREATE TABLE users (id int)", database.state());
    for queries in [
        &["BEGIN", "SET LOCAL search_path = empty", make, "COMMIT"][..],
        &["BEGIN", "SELECT set_config('search_path', 'empty', true)", make, "COMMIT; DELETE FROM users", "COMMIT"],
        &["SET search_path = empty", make, "RESET search_path", "BEGIN", "SET search_path = empty", "ROLLBACK"],
    ] {
        database.psql(&[queries, &["DROP TABLE users"]].concat()).fails("delete-data");
        database.as_owner("DROP TABLE IF EXISTS empty.users");
    }
    assert_eq!(database.state(), before);
    database
        .psql(&["SET search_path = empty", make, "BEGIN; SET LOCAL search_path = other; COMMIT", "DROP TABLE users"])
        .succeeds();

    edit_profile(&database.machine, "ask = []", "ask = ['delete-data']");
    let elsewhere = || database.psql(&["SET search_path = other", "DELETE FROM users"]);
    database.psql(&["DELETE FROM users"]).fails("is pending");
    database.machine.review_latest("approve").succeeds();
    elsewhere().fails("is pending");
    database.machine.review_latest("show").says("After SET search_path = other").says("500 rows");
    database.machine.review_latest("approve").succeeds();
    database.as_owner("INSERT INTO other.users VALUES (501)");
    elsewhere().fails("is pending");
    database.machine.review_latest("approve").succeeds();
    elsewhere().succeeds().says("DELETE 501");
}

#[test]
fn a_statement_stops_with_its_session() {
    let database = Database::start("staging");
    let running = "SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'INSERT%'";
    let script = format!(
        "psql -c 'INSERT INTO users SELECT 9 FROM pg_sleep(100)' & for i in $(seq 500); do psql -Atc \"{running}\" | grep 1 && break; done"
    );
    database.inside(&script).succeeds().says("1");
    wait_until("the statement has stopped", || database.as_owner(running) == "0");
}
