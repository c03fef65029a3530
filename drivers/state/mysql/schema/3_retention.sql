CREATE TABLE IF NOT EXISTS ebbkeep.clock (
  id INT NOT NULL PRIMARY KEY,
  believed_at DATETIME(6),
  accepted_at DATETIME(6),
  accepted_lead BIGINT NOT NULL DEFAULT 0
) ENGINE = InnoDB;
INSERT IGNORE INTO ebbkeep.clock (id, believed_at) SELECT 1, max(finished_at) FROM ebbkeep.runs;

CREATE TABLE IF NOT EXISTS ebbkeep.confirmed_units (
  schema_name VARCHAR(64) NOT NULL,
  table_name VARCHAR(64) NOT NULL,
  time_column TEXT NOT NULL,
  time_unit TEXT NOT NULL,
  PRIMARY KEY (schema_name, table_name)
) ENGINE = InnoDB, CHARSET = utf8mb4, COLLATE = utf8mb4_bin;
INSERT IGNORE INTO ebbkeep.confirmed_units
SELECT schema_name, table_name, time_column, time_unit
FROM ebbkeep.retention JOIN ebbkeep.horizons USING (schema_name, table_name) WHERE time_unit IS NOT NULL;

CREATE TABLE IF NOT EXISTS ebbkeep.passes (
  schema_name VARCHAR(64) NOT NULL,
  table_name VARCHAR(64) NOT NULL,
  policy TEXT NOT NULL,
  clean_at DATETIME(6) NOT NULL,
  full_pass_due DATETIME(6) NOT NULL,
  PRIMARY KEY (schema_name, table_name)
) ENGINE = InnoDB, CHARSET = utf8mb4, COLLATE = utf8mb4_bin;
