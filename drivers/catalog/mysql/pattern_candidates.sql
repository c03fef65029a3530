-- The tables that a pattern may match.
SELECT '' AS schema_name, TABLE_NAME AS table_name, TRUE AS visible
FROM information_schema.TABLES
WHERE TABLE_SCHEMA = DATABASE() AND TABLE_TYPE IN ('BASE TABLE', 'SYSTEM VERSIONED')
ORDER BY TABLE_NAME
