"""Prints the replies to examples and to seeded random sequences of messages: exchanges.py (all | reads | pooled) COUNT."""

import random
import sys

from raw import (
    DONE,
    FAIL,
    FLUSH,
    SYNC,
    Client,
    PooledClient,
    bind,
    call,
    close,
    data,
    describe,
    execute,
    parse,
    query,
    run,
)

COPY = "COPY users FROM STDIN"
READ_EXAMPLES = [
    [parse("a", "SELECT 1"), parse("a", "SELECT 2"), SYNC, bind("", "a"), execute(""), SYNC],
    [run("SELECT 1 / 0"), query("SELECT 'skipped'"), SYNC],
    [bind("", "absent"), SYNC, bind("", ""), SYNC, execute("absent"), SYNC],
    [parse("a", "SELECT $1::int"), SYNC, bind("", "a"), SYNC],
    [parse("", "SELECT 1"), bind("p", ""), bind("p", ""), SYNC],
    [parse("n" * 70, "SELECT 1"), SYNC, parse("n" * 64, "SELECT 2"), SYNC, bind("", "n" * 63), execute(""), SYNC],
    [parse("é", "SELECT 1"), SYNC, bind("", "é"), execute(""), SYNC],
    [query("SELECT 'é'; ROLLBACK; SELECT absent FROM users")],
    [query("BEGIN"), query("SELECT 1 / 0"), query("SELECT 1"), query("ROLLBACK; SELECT 2")],
    [run("SELECT repeat('x', 300000)::int"), SYNC],
    [run("SELECT 1")] * 1500 + [SYNC],
]
WRITE_EXAMPLES = [
    [query("BEGIN"), parse("a", "CREATE TABLE t (id int)"), bind("", "a"), execute(""), SYNC, query("DEALLOCATE a")],
    [parse("a", "DROP TABLE users"), SYNC, query("SELECT name, statement FROM pg_prepared_statements")],
    [parse("a", "DELETE FROM users RETURNING id"), SYNC, query("EXECUTE a"), query("EXECUTE absent")],
    [query("PREPARE a AS DELETE FROM users"), describe("S", "a"), bind("", "a"), execute(""), SYNC],
    [parse("", "CREATE TABLE t (id int)"), bind("p", ""), run("SELECT 1"), execute("p"), SYNC],
    [parse("", "DELETE FROM users RETURNING id"), bind("p", ""), execute("p", 1), run("FETCH p"), execute("p"), SYNC],
    [run(COPY), SYNC, SYNC, data("7\tg\n"), FLUSH, SYNC, DONE, SYNC],
    [query(f"{COPY}; {COPY}"), data("7\tg\n"), DONE, data("8\th\n"), DONE],
    [query("SELECT lo_from_bytea(7, 'large')"), call(3458, b"7"), call(964, b"7"), call(3458, b"7")],
]

READS = [
    "SELECT id FROM users ORDER BY id",
    "SELECT 1 / 0",
    "SELECT absent FROM users",
    "SELECT FROM FROM",
    "COPY (SELECT 1) TO STDOUT",
    "BEGIN",
    "ROLLBACK",
    "SAVEPOINT s",
    "ROLLBACK TO s",
    "SET application_name = 'other'",
    "DEALLOCATE a",
    "DEALLOCATE ALL",
]
WRITES = [
    "INSERT INTO users VALUES (4, 'd')",
    "UPDATE users SET name = 'z' RETURNING name",
    "DELETE FROM users WHERE id = 4",
    "CREATE TABLE t (id int)",
    "DROP TABLE t",
    "SET search_path = public",
    "COMMIT",
    "COMMIT AND CHAIN",
    "PREPARE a AS SELECT 5",
    "PREPARE b AS DELETE FROM users WHERE id = 1",
    "EXECUTE a",
    "EXECUTE b",
    "DEALLOCATE PREPARE b",
    "DISCARD ALL",
    "DECLARE c CURSOR FOR SELECT id FROM users ORDER BY id",
    "FETCH 1 FROM c",
    "CLOSE ALL",
    "SELECT name, statement FROM pg_prepared_statements ORDER BY name",
]


def step(chance, mode):
    may_write = mode == "all"
    name, portal = chance.choice(["", "a", "b"]), chance.choice(["", "", "p"])
    sql = chance.choice(READS + WRITES * may_write)
    # SQL's EXECUTE is for what its PREPARE takes, so those are all that get a name.
    is_preparable = sql.startswith(("SELECT", "INSERT", "UPDATE", "DELETE"))
    steps = [
        [query(sql)],
        [query(f"{sql}; {chance.choice(READS + WRITES * may_write)}")],
        [query(chance.choice(["BEGIN", "COMMIT", "ROLLBACK"]))],
        [run(sql)],
        [run(sql), SYNC],
        [parse(name if is_preparable else "", sql)],
        [bind(portal, name)],
        [parse("", sql), bind(portal, "")],
        [parse("c", "SELECT $1::int + 1"), bind(portal, "c", b"1"), close("S", "c"), execute(portal)],
        [bind(portal, name), execute(portal, chance.choice([0, 1]))],
        [execute(chance.choice(["", "p", "c"]), chance.choice([0, 1]))],
        [chance.choice([describe, close])(*chance.choice([("S", name), ("P", portal)]))],
        [FLUSH],
        *[[SYNC]] * 4,
    ]
    if mode != "pooled":
        # In a failed transaction behind a pooler, the gate's own Parse would fail before this does.
        steps.append([bind(portal, name, b"one too many")])
    if may_write:
        start = chance.choice([[query(COPY)], [run(COPY)], [run(COPY), SYNC]])
        rows = data(chance.choice(["5\te\n", "1\tagain\n", "faulty\n"]))
        steps.append([*start, rows, chance.choice([DONE, DONE, FAIL]), SYNC, close("S", ""), SYNC])
    return chance.choice(steps)


def main(mode, count):
    may_write = mode == "all"
    sequences = READ_EXAMPLES + WRITE_EXAMPLES * may_write
    for seed in range(count):
        chance = random.Random(seed)
        sequences.append([message for _ in range(16) for message in step(chance, mode)])
    reset = [query("ROLLBACK"), query("DISCARD ALL"), query("SET application_name = 'first'")]
    if may_write:
        tables = "CREATE TABLE users (id int PRIMARY KEY, name text); INSERT INTO users VALUES (1, 'a'), (2, 'b')"
        reset.append(query(f"DROP TABLE IF EXISTS users, t; {tables}"))
    client = PooledClient() if mode == "pooled" else Client()
    for messages in sequences:
        client.exchange(*reset)
        print(f"{b''.join(messages)!r:.3000}", *(reply[:300] for reply in client.exchange(*messages, SYNC)), sep="\t")


main(sys.argv[1], int(sys.argv[2]))
