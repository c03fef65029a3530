-- `data` is text because MySQL's JSON type would round long decimals.
CREATE TABLE IF NOT EXISTS ebbkeep.deferredwrites (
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
