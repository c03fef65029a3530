-- The text of each view and routine named $1, in any schema.
SELECT pg_get_viewdef(oid) AS definition FROM pg_class WHERE relname = $1 AND relkind IN ('v', 'm')
UNION ALL
SELECT concat(prosrc, ' ', pg_get_function_sqlbody(oid)) FROM pg_proc WHERE proname = $1
