-- The generated columns of table $1 that are computed from a TIMESTAMP, and so from the zone of the session that wrote them.
SELECT DISTINCT g.COLUMN_NAME AS name
FROM information_schema.COLUMNS g JOIN information_schema.COLUMNS t
  ON INSTR(g.GENERATION_EXPRESSION, CONCAT('`', t.COLUMN_NAME, '`')) > 0
WHERE g.TABLE_SCHEMA = DATABASE() AND g.TABLE_NAME = $1 AND (g.EXTRA LIKE '%STORED%' OR g.COLUMN_KEY <> '')
  AND t.TABLE_SCHEMA = DATABASE() AND t.TABLE_NAME = $1 AND t.DATA_TYPE = 'timestamp'
