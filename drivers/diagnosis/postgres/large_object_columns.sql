-- The columns that can refer to large objects, in the tables whose oids $1 lists and in those that their deletes
-- cascade to. Names are quoted. unlinked: a delete trigger removes the column's large objects.
WITH RECURSIVE reached (root, id) AS (
  SELECT listed::oid, listed::oid FROM jsonb_array_elements_text($1::jsonb) listed
  UNION
  SELECT root, conrelid FROM reached JOIN pg_constraint ON confrelid = id AND confdeltype = 'c' AND conparentid = 0
)
SELECT root::bigint AS root, format('%I.%I', n.nspname, c.relname) AS holder, quote_ident(a.attname) AS column_name,
       quote_ident('unlink_' || a.attname) AS trigger_name,
       EXISTS (SELECT FROM pg_trigger g JOIN pg_proc p ON p.oid = g.tgfoid
               WHERE g.tgrelid = id AND g.tgenabled IN ('O', 'A') AND g.tgtype & 8 <> 0
                 AND (p.prosrc ~* 'lo_unlink'
                      OR p.prosrc = 'lo_manage'
                         AND g.tgargs = convert_to(a.attname, getdatabaseencoding()) || decode('00', 'hex'))) AS unlinked
FROM reached
JOIN pg_class c ON c.oid = id
JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN pg_attribute a ON a.attrelid = id AND a.attnum > 0 AND NOT a.attisdropped
JOIN pg_type y ON y.oid = a.atttypid
WHERE 'pg_catalog.oid'::regtype IN (y.oid, y.typbasetype)
ORDER BY root, holder, a.attnum
