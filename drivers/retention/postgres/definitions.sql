-- The text of each view, routine and operator named $1, in any schema.
SELECT pg_get_viewdef(oid) AS definition FROM pg_class WHERE relname = $1 AND relkind IN ('v', 'm')
UNION ALL
SELECT concat(prosrc, ' ', pg_get_function_sqlbody(oid)) FROM pg_proc WHERE proname = $1
  OR oid IN (SELECT oprcode FROM pg_operator WHERE oprname = $1)
