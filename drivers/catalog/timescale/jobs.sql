-- $1: names of hypertables and aggregates. An interval's text follows its author's IntervalStyle, so the server reads it.
SELECT j.hypertable_schema AS schema_name, j.hypertable_name AS table_name, j.proc_name, j.job_id, j.config,
       (extract(year FROM a.after) * 12 + extract(month FROM a.after))::int AS after_months,
       extract(day FROM a.after)::int AS after_days,
       (extract(epoch FROM a.after - date_trunc('day', a.after)) * 1000000)::bigint AS after_micros,
       CASE WHEN jsonb_typeof(s.setting) = 'number' THEN s.setting #>> '{}' END AS ticks,
       coalesce(j.config ->> 'drop_created_before'::text, j.config ->> 'compress_created_before'::text) IS NOT NULL AS by_creation,
       NOT j.scheduled OR j.next_start IS NOT DISTINCT FROM 'infinity' AS paused,
       t.job_status = 'Running' AS running,
       t.last_run_status = 'Failed' AS failed,
       (extract(year FROM j.schedule_interval) * 12 + extract(month FROM j.schedule_interval))::int AS schedule_months,
       extract(day FROM j.schedule_interval)::int AS schedule_days,
       (extract(epoch FROM j.schedule_interval - date_trunc('day', j.schedule_interval)) * 1000000)::bigint AS schedule_micros,
       CASE WHEN isfinite(j.next_start) THEN (extract(epoch FROM j.next_start) * 1000000)::bigint END AS next_start,
       CASE WHEN isfinite(t.last_successful_finish) THEN (extract(epoch FROM t.last_successful_finish) * 1000000)::bigint END
         AS last_success,
       CASE WHEN isfinite(t.last_run_started_at) THEN (extract(epoch FROM t.last_run_started_at) * 1000000)::bigint END
         AS last_start
FROM timescaledb_information.jobs j
LEFT JOIN timescaledb_information.job_stats t ON t.job_id = j.job_id
CROSS JOIN LATERAL (SELECT coalesce(j.config -> 'drop_after'::text, j.config -> 'compress_after'::text,
                                    j.config -> 'drop_created_before'::text) AS setting) s
CROSS JOIN LATERAL (SELECT CASE WHEN jsonb_typeof(s.setting) = 'string' THEN (s.setting #>> '{}')::interval END AS after) a
WHERE j.hypertable_name = ANY ($1::name[])
  AND j.proc_name IN ('policy_retention', 'policy_compression', 'policy_refresh_continuous_aggregate')
ORDER BY j.job_id DESC
