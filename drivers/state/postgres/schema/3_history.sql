-- What ebbkeep has done. Each transaction of a run appends a row, so that its counts commit with its work and parallel
-- connections never wait for each other. The end of the run folds them into one row, which has an outcome.
CREATE TABLE ebbkeep.history (
  run text COLLATE "C" NOT NULL,  -- Sorts by when the run started.
  part integer NOT NULL,
  name text NOT NULL,
  task text NOT NULL,
  started_at timestamptz NOT NULL,
  finished_at timestamptz NOT NULL,
  outcome text,
  summary text,
  os_user text NOT NULL,
  db_user text NOT NULL,
  command text NOT NULL,
  connection_id bigint NOT NULL,
  changes text NOT NULL,  -- JSON.
  PRIMARY KEY (run, part)
);

-- The chunks last seen in hypertables that have a retention job. One that disappears is added to the history.
CREATE TABLE ebbkeep.seen_chunks (chunk text PRIMARY KEY, name text NOT NULL);

-- When ebbkeep last started a TimescaleDB job itself. run_job leaves the job's own statistics alone.
CREATE TABLE ebbkeep.job_leases (job_id integer PRIMARY KEY, expires_at timestamptz NOT NULL);
