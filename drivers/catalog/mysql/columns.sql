SELECT TABLE_NAME AS relation, COLUMN_NAME AS name, COLUMN_TYPE AS type, DATA_TYPE AS base_type,
       IS_NULLABLE = 'NO' AS not_null, COLUMN_DEFAULT AS fallback, EXTRA AS extra, PRIVILEGES AS rights,
       COLLATION_NAME AS collation_name
FROM information_schema.COLUMNS WHERE {wanted} ORDER BY ORDINAL_POSITION
