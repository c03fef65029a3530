-- The populated materialized views that read each table in $1 (a JSON array of oids), directly or through other views.
WITH RECURSIVE readers (root, oid) AS (
  SELECT value::oid, value::oid FROM jsonb_array_elements_text($1::jsonb)
  UNION
  SELECT root, r.ev_class FROM readers
  JOIN pg_depend d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = readers.oid AND d.classid = 'pg_rewrite'::regclass
  JOIN pg_rewrite r ON r.oid = d.objid AND r.ev_type = '1'
)
SELECT root, n.nspname AS schema, c.relname AS name, pg_table_is_visible(c.oid) AS visible
FROM readers JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind = 'm' AND c.relispopulated
