CREATE TABLE IF NOT EXISTS ebbkeep.partitioning (
  schema_name VARCHAR(64) NOT NULL,
  table_name VARCHAR(64) NOT NULL,
  partition_interval VARCHAR(255) NOT NULL,
  partition_by VARCHAR(64),
  partitions_ahead INT NOT NULL,
  PRIMARY KEY (schema_name, table_name)
) ENGINE = InnoDB, CHARSET = utf8mb4, COLLATE = utf8mb4_bin;

-- Always empty. How long a row that is deleted from it lingers shows whether an older snapshot is open.
CREATE TABLE IF NOT EXISTS ebbkeep.snapshot_probe (
  token CHAR(36) NOT NULL PRIMARY KEY
) ENGINE = InnoDB, CHARSET = utf8mb4, COLLATE = utf8mb4_bin;
