//! PgBouncer in transaction mode. Its pool has one connection, so every client meets what the last one left.

use super::transparency::assert_same_replies;
use crate::database::Database;
use crate::edit_profile;

/// All that a client could leave on the pool's connection.
const LEFT_BEHIND: &str = r#"psql -XAt -c "SELECT name, setting FROM pg_settings ORDER BY name" \
    -c "SELECT name FROM pg_prepared_statements" -c "SELECT name FROM pg_cursors""#;

#[test]
fn production_stays_read_only_and_other_clients_can_still_write() {
    for settings in ["", "ignore_startup_parameters = default_transaction_read_only"] {
        let database = Database::behind_pgbouncer("production", settings);
        let (state, left) = (database.state(), database.outside(LEFT_BEHIND).stdout);
        let program = r#"
for messages in [
    [query("SELECT wipe()")],
    [run("SELECT wipe()"), SYNC],
    [query("SELECT 1; ROLLBACK; SELECT wipe()")],
    [run("SELECT 1"), run("ROLLBACK"), run("SELECT wipe()"), SYNC],
    [query("BEGIN READ WRITE"), query("SELECT wipe()")],
    [query("BEGIN; SELECT 1; ROLLBACK AND CHAIN"), query("COPY (SELECT wipe()) TO STDOUT")],
    [query("DISCARD ALL"), query("RESET ALL; SELECT wipe()")],
    [query("BEGIN; SAVEPOINT s"), query("DECLARE c CURSOR WITH HOLD FOR SELECT wipe()"), query("RELEASE s"), query("COMMIT")],
]:
    replies = Client().exchange(*messages, query("COMMIT"))
    assert any("in a read-only transaction" in reply for reply in replies), (messages, replies)"#;
        database.raw(program).succeeds();
        let reads = ["BEGIN ISOLATION LEVEL SERIALIZABLE", "SELECT 'rows: ' || count(*) FROM users", "COMMIT"];
        database.psql(&reads).succeeds().says("rows: 3").never_says("WARNING");
        assert_eq!(database.state(), state);
        assert_eq!(database.outside(LEFT_BEHIND).stdout, left);
        database.outside("psql -Xc 'SELECT wipe()'");
        assert_ne!(database.state(), state);
    }
}

#[test]
fn a_pooler_that_cannot_keep_a_transaction_read_only_is_refused_in_production() {
    // PgBouncer's own console has no transactions.
    let database = Database::behind_pgbouncer("production", "admin_users = admin");
    let console = "psql -Xd pgbouncer -c 'SHOW VERSION'";
    database.inside(console).fails("cannot keep a transaction read-only");
    edit_profile(&database.machine, "production", "staging");
    database.inside(console).succeeds().says("PgBouncer");
}

#[test]
fn reads_get_the_poolers_own_replies() {
    assert_same_replies(&Database::behind_pgbouncer("production", ""), "pooled 100");
}

#[test]
fn clients_share_a_connection_and_never_run_each_others_statements() {
    let database = Database::behind_pgbouncer("staging", "");
    let left = database.outside(LEFT_BEHIND).stdout;
    for table in ["first", "second"] {
        let program = format!(
            "db.execute('CREATE TABLE {table} (id int)', binary=True); db.execute('DELETE FROM {table} WHERE id = %s', [1])"
        );
        database.python(&program).succeeds();
    }

    edit_profile(&database.machine, "ask = []", "ask = ['delete-data']");
    database.psql(&["SET LOCAL search_path = public; SELECT 1", "DELETE FROM users"]).fails("is pending");
    database.machine.review_latest("show").says("users: 3 rows, counted");
    assert_eq!(database.outside(LEFT_BEHIND).stdout, left);

    let state = database.state();
    let program = r#"
one, other = PooledClient(), PooledClient()
for name in ["", "a"]:
    assert "1 b''" in one.exchange(parse(name, "SELECT 'its own'"), SYNC)
    assert "1 b''" in other.exchange(close("S", name), parse(name, "DELETE FROM users"), SYNC)
    assert "its own" in str(one.exchange(bind("", name), execute(""), SYNC))
assert "unknown-write" in str(one.exchange(query("EXECUTE a")))
assert "does not exist" in str(Client().exchange(bind("", "a"), execute(""), SYNC))
assert "does not exist" in str(Client().exchange(query("EXECUTE a")))
assert "together" in str(one.exchange(query("BEGIN"), query("PREPARE b AS SELECT 'together'"), query("EXECUTE b"), query("END")))

one.exchange(query("CREATE TEMP TABLE users (id int)"))
other.exchange(query("DISCARD TEMP"))
assert "is pending" in str(one.exchange(query("DELETE FROM users")))

other.exchange(query("CREATE SCHEMA empty; SET search_path = empty"))
assert "CREATE TABLE" in str(one.exchange(query("CREATE TABLE users (id int)")))
other.exchange(query("RESET search_path"))
assert "is pending" in str(one.exchange(query("DELETE FROM users")))"#;
    database.raw(program).succeeds();
    assert_eq!(database.state(), state);
}
