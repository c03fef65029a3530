ALTER TABLE ebbkeep.aggregates
  -- The zone whose calendar the buckets follow. time_zone is that of the source's column.
  ADD bucket_zone text,
  -- Late writes that reached a final bucket.
  ADD uncounted_writes bigint NOT NULL DEFAULT 0,
  -- The daemon's pass over the buckets behind the window. No aggregate's pass goes on before the latest rest_until.
  ADD recheck_from timestamptz,
  ADD recheck_at timestamptz,
  ADD rest_until timestamptz,
  ADD oldest_row timestamptz,
  -- When buckets are next finalised ahead of the source's native retention job.
  ADD ahead_of_job_at timestamptz;
