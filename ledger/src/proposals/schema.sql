-- Version 1. Times are milliseconds since 1970. The JSON columns hold the types of mod.rs.

CREATE TABLE proposals (
  id TEXT PRIMARY KEY,
  state TEXT NOT NULL,
  digest TEXT NOT NULL,
  facts TEXT NOT NULL,
  earlier TEXT,
  attempts INTEGER NOT NULL DEFAULT 1,
  -- When it expires or, once it has ended, when its payload is deleted.
  deadline INTEGER,
  -- From the facts, to search by.
  workspace TEXT NOT NULL,
  target TEXT NOT NULL,
  call TEXT NOT NULL
) STRICT;
CREATE INDEX by_call ON proposals (call);
CREATE INDEX by_target ON proposals (target);
CREATE INDEX by_state ON proposals (state);
CREATE INDEX by_deadline ON proposals (deadline) WHERE deadline IS NOT NULL;

CREATE TABLE payloads (
  proposal TEXT PRIMARY KEY REFERENCES proposals,
  head TEXT NOT NULL,
  body BLOB NOT NULL
) STRICT;

CREATE TABLE steps (
  proposal TEXT NOT NULL REFERENCES proposals,
  step TEXT NOT NULL
) STRICT;
CREATE INDEX by_proposal ON steps (proposal);

PRAGMA user_version = 1;
