-- The same columns as on PostgreSQL.
ALTER TABLE ebbkeep.aggregates
  ADD bucket_zone TEXT,
  ADD uncounted_writes BIGINT NOT NULL DEFAULT 0,
  ADD recheck_from DATETIME(6),
  ADD recheck_at DATETIME(6),
  ADD rest_until DATETIME(6),
  ADD oldest_row DATETIME(6),
  ADD ahead_of_job_at DATETIME(6);
