CREATE TABLE IF NOT EXISTS ebbkeep.history (
  run VARCHAR(40) NOT NULL,
  part INT NOT NULL,
  name VARCHAR(255) NOT NULL,
  task VARCHAR(32) NOT NULL,
  started_at DATETIME(6) NOT NULL,
  finished_at DATETIME(6) NOT NULL,
  outcome VARCHAR(16),
  summary MEDIUMTEXT,
  os_user TEXT NOT NULL,
  db_user TEXT NOT NULL,
  command TEXT NOT NULL,
  connection_id BIGINT NOT NULL,
  changes MEDIUMTEXT NOT NULL,
  PRIMARY KEY (run, part)
) ENGINE = InnoDB, CHARSET = utf8mb4, COLLATE = utf8mb4_bin;
