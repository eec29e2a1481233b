//! A client gets the same replies through the gate as from the server, and no order of messages gets past a rule.

use crate::database::Database;
use crate::edit_profile;

/// Each line of a transcript is what was sent and then each reply, with tabs between them.
#[track_caller]
pub fn assert_same_replies(database: &Database, arguments: &str) -> String {
    database.machine.write("exchanges.py", include_str!("exchanges.py"));
    let script = format!("driver-python exchanges.py {arguments}");
    let direct = database.outside(&script).stdout;
    let gated = database.inside(&script);
    for (direct, gated) in direct.lines().zip(gated.stdout.lines()) {
        assert!(direct == gated, "direct: {}\n\ngated: {}", direct.replace('\t', "\n"), gated.replace('\t', "\n"));
    }
    assert_eq!(gated.stdout.lines().count(), direct.lines().count(), "{}", gated.stderr);
    direct
}

#[test]
fn any_sequence_of_messages_gets_the_servers_own_replies() {
    let transcript = assert_same_replies(&Database::start("test"), "all 200");
    for reached in ["\tG ", "\ts ", "\tV ", "Z b'E'", "42P05", "42P03", "26000", "25P02", "57014", "COPY 1"] {
        assert!(transcript.contains(reached), "no sequence led to {reached}");
    }
}

#[test]
fn so_does_any_sequence_of_reads_in_production() {
    assert_same_replies(&Database::start("production"), "reads 100");
}

#[test]
fn a_statement_is_judged_as_the_server_has_it_however_it_is_run() {
    let database = Database::start("staging");
    edit_profile(&database.machine, "ask = []", "ask = ['delete-data']");
    let before = database.state();
    let program = r#"
WIPE, go = "DELETE FROM users RETURNING id", bind("", "a") + execute("") + SYNC
for refusal, *messages in [
    ("is pending", parse("a", WIPE), SYNC, parse("a", "SELECT 1"), SYNC, go),
    ("is pending", parse("a", WIPE), SYNC, run("SELECT 1 / 0"), close("S", "a"), parse("a", "SELECT 1"), SYNC, go),
    ("is pending", parse("a", WIPE), SYNC, query("SELECT 1 / 0; DEALLOCATE a; PREPARE a AS SELECT 1"), go),
    ("is pending", parse("a", "SELECT 1"), SYNC, query("DEALLOCATE a"), parse("a", WIPE), SYNC, go),
    ("is pending", parse("a", WIPE), SYNC, query("EXECUTE a")),
    ("is pending", parse("a", WIPE), SYNC, query("EXPLAIN ANALYZE EXECUTE a")),
    ("is pending", parse("a", WIPE), run("EXECUTE a"), SYNC),
    ("is pending", parse("a", "SELECT 1"), parse("", "EXECUTE a"), bind("p", ""), close("S", "a"), parse("a", WIPE), execute("p"), SYNC),
    ("with Execute", parse("a", "SELECT 1"), parse("", "EXECUTE a"), bind("p", ""), close("S", "a"), parse("a", WIPE), run("FETCH ALL p"), SYNC),
    ("is pending", query("BEGIN; CREATE TEMP TABLE users (id int)"), parse("", "DROP TABLE users"), bind("p", ""), run("DROP TABLE users"), execute("p"), SYNC, query("COMMIT")),
    ("by its number", call(89)),
]:
    replies = Client().exchange(*messages)
    assert any(refusal in reply for reply in replies), (messages, replies)
print(Client().exchange(parse("a", "SELECT 'control'"), SYNC, query("EXECUTE a"), go))"#;
    database.raw(program).succeeds().says("control");
    assert_eq!(database.state(), before);

    let prepared = "print(Client().exchange(parse('a', 'DELETE FROM users WHERE id = 1'), SYNC, query('EXECUTE a')))";
    database.raw(prepared).says("is pending");
    database.machine.review_latest("show").says("DELETE FROM users WHERE id = 1");
    database.machine.review_latest("approve").succeeds();
    database.raw(prepared).says("DELETE 1");
}

#[test]
fn a_connection_starts_and_ends_as_with_the_server() {
    let database = Database::start("test");
    let program = r#"
client = Client()
client.socket.sendall(query("SELECT 'last' || 'word'"))
client.socket.shutdown(socket.SHUT_WR)
print([client.receive() for _ in range(5)])

client.socket = socket.create_connection((os.environ["PGHOST"], os.environ.get("PGPORT", 5432)), 60)
client.replies = client.socket.makefile("rb")
client.socket.sendall(message(b"", b"\0\3\0\0user\0admin\0database\0app\0_pq_.novelty\0on\0\0"))
print(client.receive())"#;
    let gated = database.raw(program).succeeds().says("lastword").says("closed").says("_pq_.novelty");
    assert_eq!(gated.stdout, database.outside("driver-python client.py").stdout);
}
