-- A writer that waits for the locked part holds the parent, which a drop needs. It looks for a deadlock after
-- deadlock_timeout, and would be the victim, so the drop stops waiting before then.
SELECT set_config('lock_timeout', ceil(1000 * extract(epoch FROM greatest(interval '10 ms', least(
  current_setting('lock_timeout')::interval,
  current_setting('deadlock_timeout')::interval * 0.8 - coalesce(clock_timestamp() - min(waitstart), '0')))))::text, true)
FROM pg_locks WHERE CASE WHEN NOT granted THEN pg_backend_pid() = ANY (pg_blocking_pids(pid)) END
