-- The same as layouts.sql, for a TimescaleDB that has removed compression_settings. The older view is read while it
-- exists, because this one joins names without quoting them, and raises if any hypertable's schema is out of reach.
SELECT nspname AS schema_name, relname AS table_name, attname AS column_name, orders, descending, nulls_first
FROM timescaledb_information.hypertable_columnstore_settings s
JOIN pg_class c ON c.oid = s.hypertable
JOIN pg_namespace n ON n.oid = relnamespace
JOIN pg_attribute ON attrelid = c.oid AND attnum > 0
CROSS JOIN LATERAL (
  SELECT false, NULL::boolean, NULL::boolean, strpos(',' || s.segmentby || ',', ',' || attname || ',')
  UNION ALL
  SELECT true, descending, nulls_first, strpos(',' || s.orderby || ',', ',' || quote_ident(attname) || suffix || ',')
  FROM (VALUES (false, false, ''), (false, true, ' NULLS FIRST'), (true, true, ' DESC'), (true, false, ' DESC NULLS LAST'))
       ways (descending, nulls_first, suffix)
) used (orders, descending, nulls_first, place)
WHERE relname = ANY ($1::name[]) AND place > 0
ORDER BY place
