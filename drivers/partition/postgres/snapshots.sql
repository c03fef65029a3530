-- The other transactions of this database that hold a snapshot and do not wait for this one; only those in $1, if given.
SELECT array_agg(l.virtualxid) AS transactions, min(a.pid) AS process
FROM pg_stat_activity a JOIN pg_locks l ON l.pid = a.pid AND l.locktype = 'virtualxid' AND l.granted
WHERE a.datname = current_database() AND a.backend_xmin IS NOT NULL AND a.usesysid IS NOT NULL AND a.pid <> pg_backend_pid()
  AND l.virtualxid = l.virtualtransaction AND ($1::text[] IS NULL OR l.virtualxid = ANY ($1::text[]))
  AND pg_backend_pid() <> ALL (pg_blocking_pids(a.pid)) AND a.pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
