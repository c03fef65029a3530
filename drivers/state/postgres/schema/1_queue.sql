-- The queue that is used unless `queue.table` names another. Status 0 is pending and 2 failed; a row that lands is
-- deleted. `targetdate` is the row's time in whole seconds: in UTC from ebbkeep, on its own clock from an application.
CREATE TABLE ebbkeep.deferredwrites (
  id bigserial PRIMARY KEY,
  tablename varchar(255) NOT NULL,
  targetdate timestamp NOT NULL,
  data jsonb NOT NULL,
  status smallint NOT NULL DEFAULT 0,
  createdat timestamp NOT NULL DEFAULT now(),
  processedat timestamp,
  errormessage text
);
CREATE INDEX ON ebbkeep.deferredwrites (status, tablename, targetdate);

-- How often each table's failed rows were put back. A drain that surveyed the queue before that surveys it again, or
-- it could land a newer write of a key ahead of an older one.
CREATE TABLE ebbkeep.retry_counts (name text PRIMARY KEY, retries bigint NOT NULL DEFAULT 0);

-- Stretches of a hypertable, in its chunks' own unit, that a drain has touched and not yet left compressed and tidy.
CREATE TABLE ebbkeep.unsettled (
  id bigserial PRIMARY KEY,
  name text NOT NULL,
  first_tick bigint NOT NULL,
  last_tick bigint NOT NULL,
  rewritten real NOT NULL  -- The share of the compressed batches that were replaced.
);
