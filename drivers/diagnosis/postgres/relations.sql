-- Every relation of the user. row_count is NULL unless it is large.
-- Partitions and chunks count towards their parent. Only statistics are read, so no table is locked.
-- $1: the rows, and $2: the bytes, from which a table is large.
WITH RECURSIVE tree (root, id) AS (
  SELECT c.oid, c.oid
  FROM pg_class c
  JOIN pg_namespace n ON n.oid = c.relnamespace
  WHERE c.relkind IN ('r', 'p', 'm', 'v')
    AND n.nspname !~ '^(pg_|_?timescaledb_|information_schema$|ebbkeep$)'
    AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
  UNION
  SELECT root, inhrelid FROM tree JOIN pg_inherits ON inhparent = id
), sizes AS (
  SELECT root,
         sum(CASE WHEN c.reltuples > 0 THEN c.reltuples ELSE pg_stat_get_live_tuples(c.oid) END)
           FILTER (WHERE c.relkind = 'r')::bigint AS row_count,
         sum(greatest(c.relpages, 0)::bigint + coalesce(t.relpages, 0)) * current_setting('block_size')::bigint AS bytes
  FROM tree
  JOIN pg_class c ON c.oid = id
  LEFT JOIN pg_class t ON t.oid = c.reltoastrelid
  GROUP BY root
)
SELECT n.nspname AS schema_name, c.relname AS table_name, pg_table_is_visible(c.oid) AS visible,
       CASE WHEN (row_count >= $1 OR bytes >= $2) AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid)
            THEN row_count END AS row_count,
       c.relkind = 'm' AS materialized, c.relispopulated AS populated
FROM sizes
JOIN pg_class c ON c.oid = root
JOIN pg_namespace n ON n.oid = c.relnamespace
