-- Each continuous aggregate with what it reads and where it keeps its buckets, once for each of its refresh jobs.
-- An offset is a number on integer time, else months, days and microseconds.
WITH aggregate AS MATERIALIZED (
  SELECT view_schema, view_name, hypertable_schema, hypertable_name,
         materialization_hypertable_schema AS storage_schema, materialization_hypertable_name AS storage_name,
         view_definition ~ $re$time_bucket\([^,]+, [^,()]+\)$re$ AS fixed_buckets
  FROM timescaledb_information.continuous_aggregates
), job AS MATERIALIZED (
  SELECT job_id, hypertable_schema, hypertable_name, config FROM timescaledb_information.jobs
  WHERE proc_name = 'policy_refresh_continuous_aggregate'
)
SELECT a.view_schema, a.view_name,
       coalesce(below.view_schema, a.hypertable_schema) AS source_schema,
       coalesce(below.view_name, a.hypertable_name) AS source_name,
       a.storage_schema, a.storage_name, a.fixed_buckets,
       job.job_id, offsets.texts[1] AS start_offset, offsets.texts[2] AS end_offset
FROM aggregate a
LEFT JOIN aggregate below ON (below.storage_schema, below.storage_name) = (a.hypertable_schema, a.hypertable_name)
LEFT JOIN job ON (job.hypertable_schema, job.hypertable_name)
                 IN ((a.view_schema, a.view_name), (a.storage_schema, a.storage_name))
CROSS JOIN LATERAL (
  SELECT array_agg(CASE jsonb_typeof(value) WHEN 'number' THEN value::text WHEN 'string' THEN (
    SELECT concat_ws(' ', extract(year FROM i) * 12 + extract(month FROM i), extract(day FROM i),
                     (extract(epoch FROM i - date_trunc('day', i)) * 1000000)::bigint)
    FROM CAST(value #>> '{}' AS interval) i) END ORDER BY place) AS texts
  FROM (VALUES (1, job.config -> 'start_offset'), (2, job.config -> 'end_offset')) v (place, value)
) offsets
ORDER BY job.job_id
