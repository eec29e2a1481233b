-- The same text serves SQLite and PostgreSQL. Times are milliseconds since 1970, and 0 stands for none.
-- A released migration never changes: a later one is a new file.

CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);

-- Each change to a proposal raises this first. That lock puts the changes of all replicas in one order.
CREATE TABLE revision (value BIGINT NOT NULL);
INSERT INTO revision VALUES (0);

CREATE TABLE proposals (
  id TEXT PRIMARY KEY,
  project TEXT NOT NULL,
  -- The revisions of its first and its last change.
  number BIGINT NOT NULL UNIQUE,
  revision BIGINT NOT NULL UNIQUE,
  changed BIGINT NOT NULL,
  state TEXT NOT NULL,
  -- When it expires, when its outcome becomes unknown, or when its payload is deleted.
  deadline BIGINT NOT NULL,
  -- Callers: who sent it, and who claimed it.
  owner TEXT NOT NULL,
  claimant TEXT NOT NULL,
  -- Digests to search by. `place` is of the owner and the workspace, and `call` of those and the call.
  target TEXT NOT NULL,
  place TEXT NOT NULL,
  call TEXT NOT NULL,
  bare_call TEXT NOT NULL,
  corrects TEXT NOT NULL,
  -- JSON: the nonces of its steps, and the proposal itself.
  nonces TEXT NOT NULL,
  document TEXT NOT NULL
);
CREATE INDEX proposals_by_project ON proposals (project, number);
CREATE INDEX proposals_by_state ON proposals (state, number);
CREATE INDEX proposals_by_target ON proposals (target, number);
CREATE INDEX proposals_by_place ON proposals (place, state);
CREATE INDEX proposals_by_call ON proposals (call, number);
CREATE INDEX proposals_by_bare_call ON proposals (bare_call, number);
CREATE INDEX proposals_by_corrected ON proposals (corrects, number);
CREATE INDEX proposals_by_deadline ON proposals (deadline);
CREATE INDEX proposals_by_age ON proposals (changed);

CREATE TABLE payloads (proposal TEXT PRIMARY KEY, parcel TEXT NOT NULL);

CREATE TABLE sessions (
  id TEXT PRIMARY KEY,
  project TEXT NOT NULL,
  owner TEXT NOT NULL,
  sender TEXT NOT NULL,
  changed BIGINT NOT NULL,
  -- JSON: its command and workspace.
  summary TEXT NOT NULL,
  records BIGINT NOT NULL,
  head TEXT NOT NULL,
  -- -1 until its end has come.
  status BIGINT NOT NULL,
  refused BIGINT NOT NULL,
  -- Its allowed calls whose records are not notable.
  unremarkable BIGINT NOT NULL,
  -- What was wrong with records that were turned away.
  problem TEXT NOT NULL
);
CREATE INDEX sessions_by_project ON sessions (project, id);
CREATE INDEX sessions_by_age ON sessions (changed);

CREATE TABLE records (
  session TEXT NOT NULL,
  seq BIGINT NOT NULL,
  -- 1 if the report needs it.
  notable BIGINT NOT NULL,
  line TEXT NOT NULL,
  PRIMARY KEY (session, seq)
);
CREATE INDEX notable_records ON records (session, seq) WHERE notable = 1;

-- `secret` is a digest. `kind` is browser, terminal, link, or offer: a terminal's, that nobody has confirmed yet.
CREATE TABLE logins (
  secret TEXT PRIMARY KEY,
  kind TEXT NOT NULL,
  code TEXT NOT NULL,
  name TEXT NOT NULL,
  person TEXT NOT NULL,
  expires BIGINT NOT NULL
);
CREATE INDEX logins_by_code ON logins (code);
CREATE INDEX logins_by_age ON logins (expires);

CREATE TABLE token_keys (signs_from BIGINT PRIMARY KEY, pem TEXT NOT NULL, public TEXT NOT NULL);

CREATE TABLE deliveries (id TEXT PRIMARY KEY, project TEXT NOT NULL, body TEXT NOT NULL, due BIGINT NOT NULL, tries BIGINT NOT NULL);
CREATE INDEX deliveries_by_time ON deliveries (due);
