-- The tables that this transaction has locked for writing, and the catalogs of tables and of large objects. Each comes
-- with its session's count of deleted rows, and with the line from itself up through its ancestors.
WITH locked AS MATERIALIZED (
  SELECT relation AS oid, bool_or(mode = 'AccessExclusiveLock') AS exclusive FROM pg_locks
  WHERE pid = pg_backend_pid() AND locktype = 'relation' AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
    AND relation >= 16384
  GROUP BY relation
  UNION ALL
  VALUES ('pg_class'::regclass::oid, false), ('pg_largeobject_metadata'::regclass::oid, false)
)
SELECT l.oid, l.exclusive, pg_stat_get_xact_tuples_deleted(l.oid) AS deleted,
       (WITH RECURSIVE up (oid, depth) AS (
          SELECT l.oid, 0 UNION ALL SELECT inhparent, depth + 1 FROM up JOIN pg_inherits ON inhrelid = up.oid
        )
        SELECT json_agg(json_build_object(
                 'schema', n.nspname, 'name', a.relname, 'visible', pg_table_is_visible(a.oid),
                 'recorded', EXISTS (SELECT FROM ebbkeep.tables WHERE schema_name = n.nspname::text COLLATE "default"
                                                                  AND table_name = a.relname::text COLLATE "default"))
               ORDER BY depth)
        FROM up JOIN pg_class a USING (oid) JOIN pg_namespace n ON n.oid = a.relnamespace) AS line
FROM locked l JOIN pg_class c USING (oid)
WHERE c.relkind = 'r' AND c.relpersistence <> 't'
  AND (l.exclusive OR pg_stat_get_xact_tuples_deleted(l.oid) > 0 OR (l.oid >= 16384 AND NOT $1::boolean))
