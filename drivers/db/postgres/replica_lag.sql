-- Each WAL sender: its name, whether its lag is hidden from us, whether it feeds a standby, and its lag in microseconds.
-- The server keeps showing the last lag of a standby that has caught up, and an ever growing one for a client that
-- never replays, such as pg_receivewal.
SELECT r.application_name,
       r.state IS NULL,
       NOT EXISTS (SELECT FROM pg_replication_slots s WHERE s.active_pid = r.pid AND s.slot_type = 'logical'),
       CASE WHEN r.replay_lsn < pg_current_wal_flush_lsn()
            THEN coalesce(extract(epoch FROM r.replay_lag) * 1000000, 0)::bigint ELSE 0 END
FROM pg_stat_replication r
WHERE NOT pg_is_in_recovery()
