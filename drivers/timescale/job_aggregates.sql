-- The storage of each continuous aggregate over the hypertable of the retention job $1, with its time column.
SELECT h.schema_name, h.table_name, d.column_name, has_table_privilege(c.oid, 'SELECT') AS readable
FROM timescaledb_information.jobs j
JOIN _timescaledb_catalog.continuous_agg a ON a.raw_hypertable_id = (j.config ->> 'hypertable_id')::int
JOIN _timescaledb_catalog.hypertable h ON h.id = a.mat_hypertable_id
JOIN _timescaledb_catalog.dimension d ON d.hypertable_id = h.id AND d.interval_length IS NOT NULL
JOIN pg_namespace n ON nspname = h.schema_name
JOIN pg_class c ON (relnamespace, relname) = (n.oid, h.table_name)
WHERE j.job_id = $1::int
