-- Keys that were written while their table had too many failed rows to compare them with at once. Each supersedes the
-- failed rows of its key whose id is below `before_id`. `digest` is that of the key as the table stores it.
CREATE TABLE IF NOT EXISTS ebbkeep.written_keys (
  id BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
  name VARCHAR(255) NOT NULL,
  before_id BIGINT NOT NULL,
  digest BINARY(32) NOT NULL,
  compared BOOLEAN NOT NULL DEFAULT FALSE,
  KEY (name, id),
  KEY (name, digest)
) ENGINE = InnoDB, CHARSET = utf8mb4, COLLATE = utf8mb4_bin;
