-- Cancels the runs of the jobs whose ids are in $1, a JSON array, and returns a row for each that is under way.
-- A worker that is still starting has no name yet, but its job has a recent start and no result.
SELECT pg_cancel_backend(a.pid)
FROM timescaledb_information.jobs j
LEFT JOIN timescaledb_information.job_stats s USING (job_id)
LEFT JOIN pg_stat_activity a ON a.datname = current_database() AND a.application_name = j.application_name
WHERE j.job_id::text IN (SELECT json_array_elements_text($1::json))
  AND (a.pid IS NOT NULL OR (s.last_run_status IS NULL AND s.last_run_started_at > now() - interval '10 seconds'))
