-- The same tables as on PostgreSQL.
CREATE TABLE IF NOT EXISTS ebbkeep.staged_files (
  id VARCHAR(64) NOT NULL PRIMARY KEY,
  schema_name VARCHAR(64) NOT NULL,
  table_name VARCHAR(64) NOT NULL,
  bucket TEXT,
  folder TEXT NOT NULL,
  manifest MEDIUMTEXT NOT NULL,
  address TEXT NOT NULL,
  removed LONGTEXT NOT NULL,
  sealed BOOLEAN NOT NULL,
  connection_id BIGINT,
  touched_at DATETIME(6) NOT NULL
) ENGINE = InnoDB, CHARSET = utf8mb4, COLLATE = utf8mb4_bin;

CREATE TABLE IF NOT EXISTS ebbkeep.restored_files (
  schema_name VARCHAR(64) NOT NULL,
  table_name VARCHAR(64) NOT NULL,
  id VARCHAR(64) NOT NULL,
  restored_rows BIGINT NOT NULL,
  sample TEXT NOT NULL,
  restored_at DATETIME(6) NOT NULL,
  PRIMARY KEY (schema_name, table_name, id)
) ENGINE = InnoDB, CHARSET = utf8mb4, COLLATE = utf8mb4_bin;
