-- The partitions, children and chunks that hold the rows of each table in $1 (a JSON array of oids) which has more than
-- $2 of them, as a FROM clause names each. Locks none of them.
WITH RECURSIVE tree (root, oid) AS (
  SELECT value::oid, value::oid FROM jsonb_array_elements_text($1::jsonb)
  UNION
  SELECT root, inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid
)
SELECT root, member FROM (
  SELECT root, count(*) OVER (PARTITION BY root) AS members,
         format('%s%s.%I', CASE WHEN c.relhassubclass THEN 'ONLY ' END, c.relnamespace::regnamespace, c.relname) AS member
  FROM tree JOIN pg_class c USING (oid) WHERE c.relkind = 'r') all_members
WHERE members > $2
