-- The rollup tables that may hold buckets of the table whose schema and name are $1 and $2.
SELECT FROM ebbkeep.aggregates a
JOIN pg_namespace n ON nspname = a.schema_name
JOIN pg_class c ON relnamespace = n.oid AND relname = a.table_name AND relkind IN ('r', 'p')
WHERE source_schema = $1 AND source_table = $2
