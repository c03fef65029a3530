-- The generated columns and functional indexes of table $1 whose values are on disk, and depend on the time zone of the
-- session that computed them. Building an index computes a virtual one again. Copying the rows computes all again.
WITH RECURSIVE subject AS (
  SELECT $1 AS name
), expressions AS (
  SELECT CONVERT(c.COLUMN_NAME USING utf8mb4) COLLATE utf8mb4_bin AS name, c.DATA_TYPE = 'timestamp' AS is_timestamp,
         CONVERT(COALESCE(c.GENERATION_EXPRESSION, '') USING utf8mb4) COLLATE utf8mb4_bin AS body,
         c.EXTRA LIKE '%STORED%' AS is_stored,
         c.COLUMN_NAME IN (SELECT COLUMN_NAME FROM information_schema.STATISTICS
                           WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = $1) AS is_indexed
  FROM information_schema.COLUMNS c WHERE c.TABLE_SCHEMA = DATABASE() AND c.TABLE_NAME = $1
  /*!80013 UNION ALL
  SELECT CONVERT(INDEX_NAME USING utf8mb4) COLLATE utf8mb4_bin, false, CONVERT(EXPRESSION USING utf8mb4) COLLATE utf8mb4_bin, false, true
  FROM information_schema.STATISTICS WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = (SELECT name FROM subject) AND EXPRESSION IS NOT NULL */
), zoned AS (
  SELECT * FROM expressions WHERE is_timestamp OR LOWER(body) REGEXP 'from_unixtime|unix_timestamp'
  UNION
  SELECT e.* FROM expressions e JOIN zoned z ON INSTR(LOWER(e.body), LOWER(CONCAT('`', REPLACE(z.name, '`', '``'), '`'))) > 0
)
SELECT DISTINCT name, is_stored FROM zoned WHERE body <> '' AND (is_stored OR is_indexed) ORDER BY name
