-- Who holds vacuum back in this database, in words. Every role may see this much. A transaction is named before the
-- snapshots that are old only because it is still running.
WITH processes AS (
  SELECT *, concat('process ', pid, ' (' || nullif(application_name, '') || ')') AS name FROM pg_stat_activity
  WHERE pid <> pg_backend_pid() AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
), holders (id, rank, holder) AS (
  SELECT backend_xid, 1, 'the transaction of ' || name FROM processes
  UNION ALL SELECT transaction, 1, format('the prepared transaction %L', gid) FROM pg_prepared_xacts
  UNION ALL SELECT backend_xmin, 2, 'the snapshot of ' || name FROM processes WHERE datname = current_database()
  UNION ALL SELECT backend_xmin, 3, format('a snapshot on the standby %s', application_name) FROM pg_stat_replication
  UNION ALL SELECT xmin, 3, format('a snapshot on the standby that uses the replication slot %s', slot_name)
            FROM pg_replication_slots
)
SELECT holder FROM holders WHERE id IS NOT NULL ORDER BY age(id) DESC, rank LIMIT 1
