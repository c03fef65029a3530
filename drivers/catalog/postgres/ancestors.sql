-- $1: relation oids. Each with the tables that it is a partition or a child of, nearest first.
WITH RECURSIVE line (id, ancestor, depth) AS (
  SELECT inhrelid, inhparent, 1 FROM pg_inherits WHERE inhrelid = ANY ($1::oid[])
  UNION ALL
  SELECT id, inhparent, depth + 1 FROM line JOIN pg_inherits ON inhrelid = ancestor
)
SELECT id AS oid, nspname, relname
FROM line JOIN pg_class c ON c.oid = ancestor JOIN pg_namespace n ON n.oid = relnamespace
ORDER BY depth
