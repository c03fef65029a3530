-- Each retention or compression job that is running, with its lock waits in microseconds. Autovacuum, which has no
-- role, and other jobs do not count as waiting behind it.
WITH jobs AS MATERIALIZED (SELECT * FROM timescaledb_information.jobs),
sessions AS MATERIALIZED (SELECT * FROM pg_stat_activity WHERE datname = current_database()),
waits AS MATERIALIZED (
  SELECT pid, pg_blocking_pids(pid) AS blockers,
         (extract(epoch FROM clock_timestamp() - coalesce(waitstart, clock_timestamp())) * 1000000)::bigint AS waited
  FROM pg_locks WHERE NOT granted)
SELECT j.job_id, j.proc_name = 'policy_retention' AS retention, j.hypertable_schema, j.hypertable_name, a.pid,
       (SELECT max(waited) FROM waits w WHERE w.pid = a.pid) AS own,
       (SELECT max(waited) FROM waits w JOIN sessions s USING (pid)
        WHERE a.pid = ANY (w.blockers) AND s.usesysid IS NOT NULL
          AND s.application_name NOT IN (SELECT application_name FROM jobs)) AS behind
FROM jobs j
JOIN sessions a ON a.application_name = j.application_name
                OR (a.state = 'active' AND a.query = format('CALL run_job(%s)', j.job_id))
WHERE j.proc_name IN ('policy_retention', 'policy_compression')
