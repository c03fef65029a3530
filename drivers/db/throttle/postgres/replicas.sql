-- Each WAL sender, with its lag in microseconds. The server keeps showing the last lag of a standby that has caught
-- up, and an ever growing one for a client that never replays, such as pg_receivewal.
SELECT coalesce(r.application_name, '') AS name,
       r.state IS NULL AS hidden,
       NOT EXISTS (SELECT FROM pg_replication_slots s WHERE s.active_pid = r.pid AND s.slot_type = 'logical') AS physical,
       CASE WHEN r.replay_lsn < pg_current_wal_flush_lsn()
            THEN coalesce(extract(epoch FROM r.replay_lag) * 1000000, 0)::bigint ELSE 0 END AS lag,
       current_user AS role
FROM pg_stat_replication r
WHERE NOT pg_is_in_recovery()
