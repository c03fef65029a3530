-- For each materialized view in $1, an array of oids: whether it is populated, whether it has an index that lets it be
-- refreshed concurrently, and how many levels of views lie below it.
WITH RECURSIVE below (top, relation, depth) AS (
  SELECT oid, oid, 0 FROM unnest($1::oid[]) oid
  UNION
  SELECT below.top, d.refobjid, below.depth + 1
  FROM below
  JOIN pg_rewrite r ON r.ev_class = below.relation AND r.ev_type = '1'
  JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid AND d.refclassid = 'pg_class'::regclass
  WHERE d.refobjid <> below.relation AND below.depth < 64
)
SELECT c.oid, c.relispopulated AS populated,
       EXISTS (SELECT FROM pg_index
               WHERE indrelid = c.oid AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL) AS has_key,
       max(below.depth) AS depth
FROM below JOIN pg_class c ON c.oid = below.top
GROUP BY c.oid, c.relispopulated
