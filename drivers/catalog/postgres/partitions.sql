-- All that inherits from a table, each after its parent. No backslash appears here, since its meaning is a setting.
WITH RECURSIVE tree (oid, parent, depth) AS (
  SELECT $1::oid, 0::oid, 0
  UNION ALL
  SELECT i.inhrelid, t.oid, t.depth + 1 FROM tree t JOIN pg_inherits i ON i.inhparent = t.oid AND NOT i.inhdetachpending
)
SELECT c.oid, p.oid AS parent_oid, n.nspname AS schema, c.relname AS name,
       pn.nspname AS parent_schema, p.relname AS parent_name,
       CASE WHEN c.relkind = 'p' THEN 'partitions' WHEN m.amname = 'heap' THEN 'rows' ELSE 'unknown' END AS storage,
       a.attname AS key,
       btrim(nullif(b.bounds[1], 'MINVALUE'), '''') AS lower, btrim(nullif(b.bounds[2], 'MAXVALUE'), '''') AS upper,
       NULL AS lower_ticks, NULL AS upper_ticks, k.partdefid = c.oid AS is_default
FROM tree t
JOIN pg_class c ON c.oid = t.oid
JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN pg_class p ON p.oid = t.parent
JOIN pg_namespace pn ON pn.oid = p.relnamespace
LEFT JOIN pg_am m ON m.oid = c.relam
LEFT JOIN pg_partitioned_table k ON k.partrelid = p.oid
LEFT JOIN pg_attribute a ON a.attrelid = p.oid AND a.attnum = k.partattrs[0] AND k.partstrat = 'r' AND k.partnatts = 1
LEFT JOIN LATERAL (
  SELECT regexp_match(pg_get_expr(c.relpartbound, 0), '^FOR VALUES FROM [(](.*)[)] TO [(](.*)[)]$')
  WHERE a.attname IS NOT NULL
  OFFSET 0
) b (bounds) ON true
ORDER BY t.depth, c.oid
