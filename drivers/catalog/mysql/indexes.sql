SELECT TABLE_NAME AS relation, INDEX_NAME AS name, IF(SUB_PART IS NULL, COLUMN_NAME, NULL) AS column_name,
       NON_UNIQUE = 0 AS is_unique, INDEX_TYPE = 'BTREE' AND {usable} AS ordered
FROM information_schema.STATISTICS WHERE {wanted} ORDER BY INDEX_NAME, SEQ_IN_INDEX
