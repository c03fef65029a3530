-- Whether any role may create objects in a schema on the search path; and whether the path holds a function or an
-- operator of a user's. This runs on that path, so it qualifies every function and compares only values of one type.
SELECT pg_catalog.bool_or(pg_catalog.has_schema_privilege('public', n.oid, 'CREATE')) AS writable,
       pg_catalog.bool_or(nspname <> 'ebbkeep' AND (
         EXISTS (SELECT FROM pg_catalog.pg_proc p WHERE p.oid >= '16384' AND pronamespace = n.oid)
         OR EXISTS (SELECT FROM pg_catalog.pg_operator o WHERE o.oid >= '16384' AND oprnamespace = n.oid))) AS has_routines
FROM pg_catalog.pg_namespace n WHERE nspname = ANY (pg_catalog.current_schemas(false))
