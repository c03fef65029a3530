-- The tables of Citus that this transaction has locked for writing, each by the root of its partitions.
SELECT nspname, relname
FROM pg_locks
JOIN pg_dist_partition ON logicalrelid::oid = relation
JOIN pg_class c ON c.oid = coalesce(pg_partition_root(relation)::oid, relation)
JOIN pg_namespace n ON n.oid = relnamespace
WHERE pid = pg_backend_pid() AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
