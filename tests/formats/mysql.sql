-- The tables of formats 1 and 2, as commits 14b4a52 and c2e4832 created them. Never change this file.
CREATE TABLE IF NOT EXISTS ebbkeep_aggregates (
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
CREATE TABLE IF NOT EXISTS ebbkeep_late_buckets (
  id BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
  schema_name VARCHAR(64) NOT NULL,
  table_name VARCHAR(64) NOT NULL,
  oldest DATETIME(6) NOT NULL,
  newest DATETIME(6) NOT NULL,
  KEY (schema_name, table_name, oldest)
) ENGINE = InnoDB, CHARSET = utf8mb4, COLLATE = utf8mb4_bin;
CREATE TABLE IF NOT EXISTS ebbkeep_format (version INT NOT NULL PRIMARY KEY) ENGINE = InnoDB;
CREATE TABLE IF NOT EXISTS ebbkeep_tables (
  schema_name VARCHAR(64) NOT NULL,
  table_name VARCHAR(64) NOT NULL,
  name VARCHAR(255) NOT NULL,
  time_column TEXT NOT NULL,
  time_unit TEXT,
  time_zone TEXT,
  deferred_writes BOOLEAN NOT NULL,
  conflict TEXT NOT NULL,
  conflict_update TEXT,
  owns_compression_job BOOLEAN NOT NULL DEFAULT FALSE,
  owns_retention_job BOOLEAN NOT NULL DEFAULT FALSE,
  converting BOOLEAN NOT NULL DEFAULT FALSE,
  author TEXT NOT NULL,
  origin TEXT NOT NULL,
  former_authors TEXT NOT NULL,
  applied_at DATETIME(6) NOT NULL,
  PRIMARY KEY (schema_name, table_name)
) ENGINE = InnoDB, CHARSET = utf8mb4, COLLATE = utf8mb4_bin;
CREATE TABLE IF NOT EXISTS ebbkeep_retention (
  schema_name VARCHAR(64) NOT NULL,
  table_name VARCHAR(64) NOT NULL,
  time_column TEXT NOT NULL,
  time_unit TEXT,
  time_zone TEXT,
  retention TEXT,
  keep_where MEDIUMTEXT,
  archive_to TEXT,
  PRIMARY KEY (schema_name, table_name)
) ENGINE = InnoDB, CHARSET = utf8mb4, COLLATE = utf8mb4_bin;
CREATE TABLE IF NOT EXISTS ebbkeep_horizons (
  schema_name VARCHAR(64) NOT NULL,
  table_name VARCHAR(64) NOT NULL,
  horizon DATETIME(6) NOT NULL,
  PRIMARY KEY (schema_name, table_name)
) ENGINE = InnoDB, CHARSET = utf8mb4, COLLATE = utf8mb4_bin;
CREATE TABLE IF NOT EXISTS ebbkeep_runs (
  name VARCHAR(255) NOT NULL,
  task VARCHAR(32) NOT NULL,
  finished_at DATETIME(6) NOT NULL,
  succeeded BOOLEAN NOT NULL,
  summary MEDIUMTEXT NOT NULL,
  PRIMARY KEY (name, task)
) ENGINE = InnoDB, CHARSET = utf8mb4, COLLATE = utf8mb4_bin;
CREATE TABLE IF NOT EXISTS ebbkeep_deferredwrites (
  id BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
  tablename VARCHAR(255) NOT NULL,
  targetdate DATETIME NOT NULL,
  data LONGTEXT NOT NULL,
  status SMALLINT NOT NULL DEFAULT 0,
  createdat TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP,
  processedat DATETIME,
  errormessage TEXT,
  KEY (status, tablename, targetdate),
  KEY (status, tablename, id)
) ENGINE = InnoDB, CHARSET = utf8mb4, COLLATE = utf8mb4_bin;
