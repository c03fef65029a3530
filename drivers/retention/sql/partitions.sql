-- A table and all that inherits from it, each with the range of times that it and its ancestors confine it to.
SELECT $1::oid, 0::oid, 0, NULL::{type}, NULL::{type}, false
UNION ALL
SELECT c.oid, p.oid, p.depth + 1,
       greatest(p.lower, btrim(nullif(b.bounds[1], 'MINVALUE'), '''')::{type}),
       least(p.upper, btrim(nullif(b.bounds[2], 'MAXVALUE'), '''')::{type}),
       false
FROM parts p
JOIN pg_inherits i ON i.inhparent = p.oid AND NOT i.inhdetachpending
JOIN pg_class c ON c.oid = i.inhrelid
LEFT JOIN LATERAL (
  SELECT regexp_match(pg_get_expr(c.relpartbound, 0), '^FOR VALUES FROM \((.*)\) TO \((.*)\)$') AS bounds
  FROM pg_partitioned_table k
  JOIN pg_attribute a ON a.attrelid = k.partrelid AND a.attnum = k.partattrs[0]
  WHERE k.partrelid = p.oid AND k.partstrat = 'r' AND k.partnatts = 1 AND a.attname = $2
  OFFSET 0
) b ON true
