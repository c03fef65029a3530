-- The same tables as on PostgreSQL, with times in UTC. DDL commits at once here, so each statement can be repeated.
CREATE TABLE IF NOT EXISTS ebbkeep.format (version INT NOT NULL PRIMARY KEY) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS ebbkeep.tables (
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

CREATE TABLE IF NOT EXISTS ebbkeep.retention (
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

CREATE TABLE IF NOT EXISTS ebbkeep.horizons (
  schema_name VARCHAR(64) NOT NULL,
  table_name VARCHAR(64) NOT NULL,
  horizon DATETIME(6) NOT NULL,
  PRIMARY KEY (schema_name, table_name)
) ENGINE = InnoDB, CHARSET = utf8mb4, COLLATE = utf8mb4_bin;

CREATE TABLE IF NOT EXISTS ebbkeep.runs (
  name VARCHAR(255) NOT NULL,
  task VARCHAR(32) NOT NULL,
  finished_at DATETIME(6) NOT NULL,
  succeeded BOOLEAN NOT NULL,
  summary MEDIUMTEXT NOT NULL,
  PRIMARY KEY (name, task)
) ENGINE = InnoDB, CHARSET = utf8mb4, COLLATE = utf8mb4_bin;
