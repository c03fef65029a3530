-- A table that this transaction has read under row-level security, other than $1, its parts, and $2.
SELECT relation::regclass FROM pg_locks
WHERE pid = pg_backend_pid() AND locktype = 'relation' AND row_security_active(relation)
  AND relation NOT IN ($1::oid, $2::oid) AND $1::oid NOT IN (SELECT relid::oid FROM pg_partition_ancestors(relation))
LIMIT 1
