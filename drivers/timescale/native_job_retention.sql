-- Every retention job. Before TimescaleDB 2.20 an aggregate's job names its materialization table.
SELECT j.job_id, t.schema_name, t.table_name, j.scheduled,
       p.job_id IS NOT NULL AS stopped_here, p.for_clock,
       EXISTS (SELECT FROM ebbkeep.tables r WHERE (r.schema_name, r.table_name) = (t.schema_name, t.table_name)) AS recorded
FROM timescaledb_information.jobs j
LEFT JOIN ebbkeep.paused_jobs p ON p.job_id = j.job_id
LEFT JOIN timescaledb_information.continuous_aggregates a
  ON (a.materialization_hypertable_schema, a.materialization_hypertable_name) = (j.hypertable_schema, j.hypertable_name)
CROSS JOIN LATERAL (SELECT coalesce(a.view_schema, j.hypertable_schema), coalesce(a.view_name, j.hypertable_name))
  t (schema_name, table_name)
WHERE j.proc_name = 'policy_retention'
ORDER BY j.job_id
