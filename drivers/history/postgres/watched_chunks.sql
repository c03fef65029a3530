-- The chunks of each recorded hypertable or continuous aggregate that has a retention job.
SELECT DISTINCT c.chunk_schema || '.' || c.chunk_name AS chunk, t.name, t.schema_name, t.table_name
FROM timescaledb_information.jobs j
LEFT JOIN timescaledb_information.continuous_aggregates a
  ON (j.hypertable_schema, j.hypertable_name)
     IN ((a.view_schema, a.view_name), (a.materialization_hypertable_schema, a.materialization_hypertable_name))
JOIN ebbkeep.tables t ON t.schema_name = coalesce(a.view_schema, j.hypertable_schema)
                     AND t.table_name = coalesce(a.view_name, j.hypertable_name)
JOIN timescaledb_information.chunks c
  ON c.hypertable_schema = coalesce(a.materialization_hypertable_schema, j.hypertable_schema)
 AND c.hypertable_name = coalesce(a.materialization_hypertable_name, j.hypertable_name)
WHERE j.proc_name = 'policy_retention'
