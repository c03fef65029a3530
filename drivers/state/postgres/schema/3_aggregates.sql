-- More about each row of ebbkeep.aggregates. A table of its own, because on MySQL ebbkeep needs no right to ALTER.
CREATE TABLE ebbkeep.aggregate_details (
  schema_name text NOT NULL,
  table_name text NOT NULL,
  -- The zone whose calendar the buckets follow.
  bucket_zone text,
  -- Set when ebbkeep has taken over an aggregate that existed: earlier buckets may hold rows that the source has lost.
  kept_until timestamptz,
  -- Late writes that reached a final bucket.
  uncounted_writes bigint NOT NULL DEFAULT 0,
  -- How many rows of the source before final_until the final buckets account for. NULL when that is not known.
  final_until timestamptz,
  final_rows bigint,
  -- The daemon's pass over the buckets behind the window. No aggregate's pass goes on before the latest rest_until.
  recheck_from timestamptz,
  recheck_at timestamptz,
  rest_until timestamptz,
  oldest_row timestamptz,
  -- When buckets are next finalised ahead of the source's native retention job.
  ahead_of_job_at timestamptz,
  PRIMARY KEY (schema_name, table_name)
);
