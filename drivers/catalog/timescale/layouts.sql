-- $1: names of hypertables. The view resolves each table's name, which raises in a schema that this role may not use.
SELECT hypertable_schema AS schema_name, hypertable_name AS table_name, attname AS column_name,
       orderby_column_index IS NOT NULL AS orders, NOT orderby_asc AS descending, orderby_nullsfirst AS nulls_first
FROM timescaledb_information.compression_settings
WHERE hypertable_name = ANY ($1::name[]) AND has_schema_privilege(hypertable_schema, 'USAGE')
ORDER BY segmentby_column_index, orderby_column_index
