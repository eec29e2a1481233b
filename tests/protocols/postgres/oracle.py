"""Prints SQL with what PostgreSQL's own parser finds in it, as JSON Lines: oracle.py TABLE_OF_STATEMENTS."""

import json
import random
import sys

from pglast.parser import ParseError, parse_sql_json

# Each is a keyword that the reader goes by, or the start of a name that it knows, and is valid as a name.
NAMES = [
    "t", "identity", "expression", "owner", "rename", "drop", "delete", "update", "insert", "set", "key", "cascade",
    "role", "password", "execute", "trigger", "disable", "if", "begin", "atomic", "read", "write", "security",
    "commit", "truncate", "ts_status", "lo_put_log", "dblink_url", '"grant"', '"a;b"', "é",
]
FORMS = """SELECT {0}.{1}, 1 AS {2} FROM {0}
SELECT {0}, {1} FROM {2} FOR NO KEY UPDATE OF {2}
SELECT 1 AS {0} INTO {1}
INSERT INTO {0} ({1}) VALUES (1) ON CONFLICT ({1}) DO UPDATE SET {2} = 1
UPDATE {0} AS {1} SET {2} = 1
WITH RECURSIVE {0} (n) AS (SELECT 1) CYCLE n SET {1} USING {2} UPDATE t SET a = 1
WITH {0} AS (DELETE FROM {1} RETURNING {2}) SELECT 1
MERGE INTO {0} USING {1} ON true WHEN MATCHED THEN DELETE
CREATE TABLE {0} ({1} int REFERENCES {2} ON DELETE CASCADE)
CREATE TABLE {0} AS EXECUTE {1}
ALTER TABLE {0} DROP {1}
ALTER TABLE ONLY ({0}) ADD {1} int, DROP {2} CASCADE
ALTER TABLE {0} ALTER {1} DROP IDENTITY, ALTER {2} DROP EXPRESSION, ADD {1} int
ALTER TABLE {0} DROP CONSTRAINT {1}
ALTER TABLE {0} RENAME {1} TO {2}
ALTER TABLE {0} RENAME COLUMN {1} TO {2}
ALTER TABLE {0} OWNER TO {1}
ALTER TABLE {0} DISABLE TRIGGER {1}
ALTER VIEW {0} OWNER TO {1}
DROP TABLE {0}, {1}
DROP INDEX {0}
TRUNCATE {0}
COPY {0} ({1}) FROM STDIN
COPY {0} ({1}) TO STDOUT
PREPARE {0} AS SELECT 1
SET {0}.{1} = 1""".splitlines()
GAPS = [" ", " ", "\n", "/**/", " /* /* ; */ ' */ ", " -- ';\r", "\f"]
STRINGS = ["'a'\n'b;'", r"E'\';'", r"'\'", "$x$ $$; $x$", "E'a' --'\n'\\';'", "U&'\\0061'", "1.", "$1"]

READS = [
    "Select", "VariableSet", "VariableShow", "Transaction", "DeclareCursor", "Fetch", "ClosePortal", "Listen",
    "Unlisten", "Deallocate", "Discard", "Prepare", "Explain", "Copy", "ConstraintsSet", "Execute", "Lock",
    "Return",
]
CONTROLS = [
    "Grant", "GrantRole", "CreateRole", "AlterRole", "AlterRoleSet", "DropRole", "AlterOwner", "ReassignOwned",
    "CreatePolicy", "AlterPolicy", "AlterDefaultPrivileges", "AlterSystem", "AlterDatabase", "AlterDatabaseSet",
    "CreatePublication", "CreateUserMapping",
]
CONTROL_ACTIONS = ("AT_ChangeOwner", "AT_DisableTrig", "AT_DisableRule", "AT_EnableReplica", "AT_DisableRowSecurity")
SECRETS = ["pg_authid", "pg_shadow", "pg_user_mapping", "pg_user_mappings", "user_mapping_options"]


def classes_of(kind, node):
    name = kind.removesuffix("Stmt")
    if kind == "RangeVar" and node["relname"] in SECRETS:
        yield "secret"
    if name in ("Delete", "Truncate", "Dropdb", "DropOwned") or node.get("removeType") == "OBJECT_TABLE":
        yield "delete"
    if node.get("subtype") == "AT_DropColumn" or (kind == "MergeWhenClause" and node["commandType"] == "CMD_DELETE"):
        yield "delete"
    if name in CONTROLS or node.get("subtype", "").startswith(CONTROL_ACTIONS):
        yield "control"
    if name in ("Do", "Call", "Load", "Execute") or (name == "Copy" and "filename" in node):
        yield "unknown"
    if (kind.endswith("Stmt") and name not in READS) or "intoClause" in node or node.get("is_from"):
        yield "write"


def walk(tree):
    if isinstance(tree, list):
        for item in tree:
            yield from walk(item)
    elif isinstance(tree, dict):
        for kind, node in tree.items():
            if kind[0].isupper() and isinstance(node, dict):
                yield from classes_of(kind, node)
            yield from walk(node)


def mutate(chance, corpus):
    words = chance.choice(corpus).split(" ")
    for _ in range(chance.randint(1, 2)):
        at = chance.randrange(len(words))
        words[at : at + chance.randint(0, 1)] = [chance.choice(NAMES + STRINGS + chance.choice(corpus).split(" "))]
    return " ".join(words)


def candidates(corpus):
    """Each with whether the reader must agree exactly, and not only be no milder."""
    chance = random.Random(1)
    for sql in corpus:
        yield sql, False
    for _ in range(3000):
        forms = [chance.choice(FORMS).format(*chance.choices(NAMES, k=3)) for _ in range(chance.choice([1, 1, 2]))]
        words = f"SELECT {chance.choice(STRINGS)} ; {' ; '.join(forms)}".split(" ")
        yield "".join(word + (" " if "'" in word or "$" in word else chance.choice(GAPS)) for word in words), True
    for _ in range(20_000):
        yield mutate(chance, corpus), False


with open(sys.argv[1]) as table:
    rows = [line.rstrip("\n").split(": ", 1) for line in table if not line.startswith("#")]
# A plain EXPLAIN runs nothing, and deleting from a table of versions is a migration. Both are the reader's own choice.
left_out = ["EXPLAIN", "alembic_version", "schema_migrations"]
chosen = [sql for label, sql in rows if label != "unread" and not any(word in sql for word in left_out)]
for sql, is_exact in candidates(chosen):
    try:
        statements = json.loads(parse_sql_json(sql))["stmts"]
    except ParseError:
        continue
    classes = sorted(set(walk(statements)))
    print(json.dumps({"sql": sql, "is_exact": is_exact, "statements": len(statements), "classes": classes}))
