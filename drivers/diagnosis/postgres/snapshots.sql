-- What keeps VACUUM from removing this database's deleted rows: the holder, its age in microseconds, its age in
-- transactions, and the remedy. Without pg_read_all_stats another role's session shows only the second of those ages.
SELECT format('session %s of %s', pid, usename) AS holder,
       (extract(epoch FROM clock_timestamp() - xact_start) * 1000000)::bigint AS micros,
       greatest(age(backend_xmin), age(backend_xid)) AS transactions,
       format('end its transaction, or: SELECT pg_terminate_backend(%s)', pid) AS remedy
FROM pg_stat_activity
WHERE (backend_xmin IS NOT NULL OR backend_xid IS NOT NULL) AND coalesce(datname, current_database()) = current_database()
  AND pid <> pg_backend_pid() AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
UNION ALL
SELECT format('prepared transaction %L', gid), (extract(epoch FROM clock_timestamp() - prepared) * 1000000)::bigint,
       age(transaction), format('COMMIT PREPARED %1$L, or ROLLBACK PREPARED %1$L', gid)
FROM pg_prepared_xacts
WHERE database = current_database()
UNION ALL
SELECT format('replication slot %s', slot_name), NULL, age(xmin),
       format('end the long query on its replica; if that is gone: SELECT pg_drop_replication_slot(%L)', slot_name)
FROM pg_replication_slots
WHERE xmin IS NOT NULL
ORDER BY transactions DESC
