-- The same columns and parameters as on PostgreSQL.
SELECT '' AS schema_name, TABLE_NAME AS table_name, TRUE AS visible,
       CASE WHEN TABLE_ROWS >= CAST($1 AS UNSIGNED) OR DATA_LENGTH >= CAST($2 AS UNSIGNED) THEN TABLE_ROWS END
         AS row_count,
       FALSE AS materialized, TRUE AS populated
FROM information_schema.TABLES
WHERE TABLE_SCHEMA = DATABASE() AND TABLE_TYPE = 'BASE TABLE'
