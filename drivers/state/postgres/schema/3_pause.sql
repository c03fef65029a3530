-- Pauses of deleting. An empty table_name stands for every table.
CREATE TABLE ebbkeep.pauses (
  schema_name text NOT NULL,
  table_name text NOT NULL,
  name text NOT NULL,
  paused_at timestamptz NOT NULL,
  ends_at timestamptz,
  paused_by text NOT NULL,
  reason text,
  PRIMARY KEY (schema_name, table_name)
);

-- The retention jobs that ebbkeep stopped, and will therefore restart: for a pause, or while the clock is ahead.
CREATE TABLE ebbkeep.paused_jobs (job_id integer PRIMARY KEY, for_clock boolean NOT NULL);
