-- Each standby and subscriber that the server knows of, and whether it has flushed the WAL up to $1. Without
-- pg_read_all_stats, only a slot shows that. A client that never replays, such as pg_receivewal, cannot be promoted.
SELECT coalesce(r.application_name, s.slot_name::text) AS name,
       r.pid IS NOT NULL AS connected,
       s.slot_type IS NOT DISTINCT FROM 'logical' AS subscriber,
       r.state IS NULL AND s.slot_name IS NULL AS hidden,
       coalesce(r.flush_lsn, s.confirmed_flush_lsn, s.restart_lsn) >= $1::pg_lsn AS has_it,
       current_user AS role
FROM pg_stat_replication r
FULL JOIN pg_replication_slots s ON s.active_pid = r.pid
WHERE r.state IS DISTINCT FROM 'backup' AND (r.write_lsn IS NULL OR r.replay_lsn IS NOT NULL)
  AND (r.pid IS NOT NULL OR s.restart_lsn IS NOT NULL)
