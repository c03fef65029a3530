-- Each pair of tables where one holds the other's rows, by partitioning or inheritance, in both orders.
WITH RECURSIVE lines (child, ancestor) AS (
  SELECT i.inhrelid, i.inhparent FROM pg_inherits i JOIN pg_class c ON c.oid = i.inhrelid
  WHERE c.relkind IN ('r', 'p') AND c.relnamespace::regnamespace::text <> '_timescaledb_internal'
  UNION
  SELECT l.child, i.inhparent FROM lines l JOIN pg_inherits i ON i.inhrelid = l.ancestor
)
SELECT an.nspname AS schema, a.relname AS name, bn.nspname AS relative_schema, b.relname AS relative,
       pg_table_is_visible(b.oid) AS visible
FROM (SELECT child, ancestor FROM lines UNION ALL SELECT ancestor, child FROM lines) pair (a, b)
JOIN pg_class a ON a.oid = pair.a
JOIN pg_namespace an ON an.oid = a.relnamespace
JOIN pg_class b ON b.oid = pair.b
JOIN pg_namespace bn ON bn.oid = b.relnamespace
