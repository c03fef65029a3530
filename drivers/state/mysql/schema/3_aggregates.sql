-- The same table as on PostgreSQL.
CREATE TABLE IF NOT EXISTS ebbkeep.aggregate_details (
  schema_name VARCHAR(64) NOT NULL,
  table_name VARCHAR(64) NOT NULL,
  bucket_zone TEXT,
  kept_until DATETIME(6),
  uncounted_writes BIGINT NOT NULL DEFAULT 0,
  final_until DATETIME(6),
  final_rows BIGINT,
  recheck_from DATETIME(6),
  recheck_at DATETIME(6),
  rest_until DATETIME(6),
  oldest_row DATETIME(6),
  ahead_of_job_at DATETIME(6),
  PRIMARY KEY (schema_name, table_name)
) ENGINE = InnoDB, CHARSET = utf8mb4, COLLATE = utf8mb4_bin;
