-- The continuous aggregates whose last refresh by ebbkeep failed.
SELECT name, source_schema, source_table
FROM ebbkeep.aggregates
JOIN timescaledb_information.continuous_aggregates ON (view_schema, view_name) = (schema_name, table_name)
WHERE retry_at IS NOT NULL AND source_table IS NOT NULL
