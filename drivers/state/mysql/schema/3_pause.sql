CREATE TABLE IF NOT EXISTS ebbkeep.pauses (
  schema_name VARCHAR(64) NOT NULL,
  table_name VARCHAR(64) NOT NULL,
  name VARCHAR(255) NOT NULL,
  paused_at DATETIME(6) NOT NULL,
  ends_at DATETIME(6),
  paused_by TEXT NOT NULL,
  reason MEDIUMTEXT,
  PRIMARY KEY (schema_name, table_name)
) ENGINE = InnoDB, CHARSET = utf8mb4, COLLATE = utf8mb4_bin;
