-- The same tables as on PostgreSQL.
CREATE TABLE IF NOT EXISTS ebbkeep.aggregates (
  schema_name VARCHAR(64) NOT NULL,
  table_name VARCHAR(64) NOT NULL,
  name VARCHAR(255) NOT NULL,
  source_schema VARCHAR(64),
  source_table VARCHAR(64),
  time_column TEXT,
  time_unit TEXT,
  time_zone TEXT,
  source TEXT,
  bucket TEXT,
  group_by TEXT,
  column_names TEXT,
  expressions MEDIUMTEXT,
  start_offset TEXT,
  end_offset TEXT,
  schedule_interval TEXT,
  author TEXT,
  origin TEXT,
  former_authors TEXT,
  applied_at DATETIME(6),
  whole_from DATETIME(6),
  open_from DATETIME(6),
  refreshed_to DATETIME(6),
  filled BOOLEAN NOT NULL DEFAULT FALSE,
  late_seconds BIGINT NOT NULL DEFAULT 0,
  last_refresh DATETIME(6),
  retry_at DATETIME(6),
  PRIMARY KEY (schema_name, table_name),
  KEY (source_table, source_schema)
) ENGINE = InnoDB, CHARSET = utf8mb4, COLLATE = utf8mb4_bin;

CREATE TABLE IF NOT EXISTS ebbkeep.late_buckets (
  id BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
  schema_name VARCHAR(64) NOT NULL,
  table_name VARCHAR(64) NOT NULL,
  oldest DATETIME(6) NOT NULL,
  newest DATETIME(6) NOT NULL,
  KEY (schema_name, table_name, oldest)
) ENGINE = InnoDB, CHARSET = utf8mb4, COLLATE = utf8mb4_bin;
