-- What the console searches and counts by, the heartbeats and orders, and the feed.
-- `store/counting.rs` fills the new columns and tables from the stored records, before the server first listens.

-- How many of its records are in the counts below and in `totals`, and how many are in the feed.
ALTER TABLE sessions ADD COLUMN counted BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN fed BIGINT NOT NULL DEFAULT 0;
UPDATE sessions SET refused = 0;
ALTER TABLE sessions ADD COLUMN actions BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN asked BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN audited BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN requests BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN upload_bytes BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN tokens BIGINT NOT NULL DEFAULT 0;
-- In lower case, to search in. `rules` has a line for each rule of its near misses.
ALTER TABLE sessions ADD COLUMN words TEXT NOT NULL DEFAULT '';
ALTER TABLE sessions ADD COLUMN rules TEXT NOT NULL DEFAULT '';
-- Its last heartbeat: running, paused, closed if that was cut off, or unfinished if its machine says so. And when.
ALTER TABLE sessions ADD COLUMN beat TEXT NOT NULL DEFAULT '';
ALTER TABLE sessions ADD COLUMN heard BIGINT NOT NULL DEFAULT 0;
-- The digest of the token of its last heartbeat. That serves this session until its end, even once its login has ended.
ALTER TABLE sessions ADD COLUMN listener TEXT NOT NULL DEFAULT '';
-- The last order for it: a revision, pause, resume or stop, the id of who gave it, and the order as JSON.
ALTER TABLE sessions ADD COLUMN order_number BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN order_action TEXT NOT NULL DEFAULT '';
ALTER TABLE sessions ADD COLUMN order_by TEXT NOT NULL DEFAULT '';
ALTER TABLE sessions ADD COLUMN order_document TEXT NOT NULL DEFAULT 'null';
ALTER TABLE sessions DROP COLUMN unremarkable;
CREATE INDEX sessions_by_sender ON sessions (sender, id);
CREATE INDEX sessions_by_order ON sessions (order_number) WHERE order_number > 0;
CREATE INDEX sessions_unended ON sessions (project) WHERE status < 0;
CREATE INDEX sessions_uncounted ON sessions (id) WHERE counted < records;
CREATE INDEX sessions_unfed ON sessions (changed) WHERE fed < records;

-- Nothing reads `notable` any more. To drop that column would have SQLite copy every record.
DROP INDEX notable_records;

-- `result` is refused, asked or audited. `count` is above 1 for refusals that a log has only counted.
CREATE TABLE near_misses (
  session TEXT NOT NULL,
  seq BIGINT NOT NULL,
  result TEXT NOT NULL,
  project TEXT NOT NULL,
  sender TEXT NOT NULL,
  time TEXT NOT NULL,
  rule TEXT NOT NULL,
  tier TEXT NOT NULL,
  target TEXT NOT NULL,
  host TEXT NOT NULL,
  call TEXT NOT NULL,
  count BIGINT NOT NULL,
  PRIMARY KEY (session, seq, result)
);
CREATE INDEX near_misses_by_time ON near_misses (time);
CREATE INDEX near_misses_by_result ON near_misses (result, time);
CREATE INDEX near_misses_by_rule ON near_misses (rule, time);
CREATE INDEX near_misses_by_target ON near_misses (target, time);
CREATE INDEX near_misses_by_host ON near_misses (host, time);
CREATE INDEX near_misses_by_call ON near_misses (call);
CREATE INDEX near_misses_by_sender ON near_misses (sender, time);

-- Running sums, so that a report reads no record. `dimension` is person, day, rule, tier, target, host, call or grant.
CREATE TABLE totals (
  project TEXT NOT NULL,
  dimension TEXT NOT NULL,
  name TEXT NOT NULL,
  sessions BIGINT NOT NULL,
  actions BIGINT NOT NULL,
  refused BIGINT NOT NULL,
  asked BIGINT NOT NULL,
  audited BIGINT NOT NULL,
  requests BIGINT NOT NULL,
  upload_bytes BIGINT NOT NULL,
  tokens BIGINT NOT NULL,
  -- The sum of refused, asked and audited.
  misses BIGINT NOT NULL,
  PRIMARY KEY (dimension, name, project)
);
CREATE INDEX totals_by_misses ON totals (project, dimension, misses);

-- Every record in one order. A row stands for `count` records of a session from `first`. The last is at `position`.
CREATE TABLE feed (
  position BIGINT PRIMARY KEY,
  project TEXT NOT NULL,
  session TEXT NOT NULL,
  first BIGINT NOT NULL,
  count BIGINT NOT NULL
);
CREATE INDEX feed_by_project ON feed (project, position);
CREATE INDEX feed_by_session ON feed (session);

-- An empty `day` marks a proposal that has yet to get these.
ALTER TABLE proposals ADD COLUMN day TEXT NOT NULL DEFAULT '';
ALTER TABLE proposals ADD COLUMN session TEXT NOT NULL DEFAULT '';
ALTER TABLE proposals ADD COLUMN sender TEXT NOT NULL DEFAULT '';
ALTER TABLE proposals ADD COLUMN words TEXT NOT NULL DEFAULT '';
ALTER TABLE proposals ADD COLUMN rules TEXT NOT NULL DEFAULT '';
CREATE INDEX proposals_by_day ON proposals (day, project);
CREATE INDEX proposals_by_session ON proposals (session);
CREATE INDEX proposals_by_sender ON proposals (sender, number);
