-- What the search path offers to a statement that may call the functions named in $1: the built-in functions among
-- them, and each function or operator that competes with a built-in one or with one that the statement calls. A
-- stranger's is one whose owner could create it only because any role may.
-- This runs on that path, so it qualifies every function and compares only values of one type.
WITH path AS (
  SELECT n.oid, nspname, nspowner, nspacl, place
  FROM pg_catalog.unnest(pg_catalog.current_schemas(false)) WITH ORDINALITY s (name, place)
  JOIN pg_catalog.pg_namespace n ON nspname = s.name
), made (kind, name, schema, owner, overloads_built_in) AS (
  SELECT 'function', proname, pronamespace, proowner,
         EXISTS (SELECT FROM pg_catalog.pg_proc b WHERE b.proname = p.proname AND b.oid < '16384' OFFSET 0)
  FROM pg_catalog.pg_proc p
  WHERE oid >= '16384' AND pronamespace = ANY (ARRAY(SELECT oid FROM path WHERE nspname <> 'ebbkeep'))
  UNION ALL
  SELECT 'operator', oprname, oprnamespace, oprowner,
         EXISTS (SELECT FROM pg_catalog.pg_operator b WHERE b.oprname = o.oprname AND b.oid < '16384' OFFSET 0)
  FROM pg_catalog.pg_operator o WHERE oid >= '16384'
)
SELECT kind, name, overloads_built_in, nspname, place, pg_catalog.pg_get_userbyid(owner) AS owner,
       NOT (pg_catalog.pg_has_role(owner, nspowner, 'MEMBER')
            OR pg_catalog.pg_has_role(owner, 'pg_database_owner'::pg_catalog.name, 'MEMBER')
            OR pg_catalog.pg_has_role(owner, session_user, 'MEMBER')
            OR EXISTS (SELECT FROM pg_catalog.aclexplode(nspacl) WHERE grantee = owner AND privilege_type = 'CREATE')
            OR pg_catalog.current_setting('is_superuser') = 'off' AND pg_catalog.pg_has_role(owner, 'MEMBER')) AS strangers,
       (SELECT pg_catalog.string_agg(pg_catalog.quote_ident(before.nspname::pg_catalog.text), ',' ORDER BY before.place)
        FROM path before WHERE before.place < path.place) AS path_before
FROM made JOIN path ON path.oid = schema
WHERE overloads_built_in OR name = ANY ($1::pg_catalog.name[])
UNION ALL
-- A keyword, such as `substring`, has a grammar of its own and cannot be given a schema.
SELECT DISTINCT 'built-in', proname, false, NULL::pg_catalog.name, 0, NULL::pg_catalog.name, false, NULL
FROM pg_catalog.pg_proc
WHERE proname = ANY ($1::pg_catalog.name[]) AND oid < '16384'
  AND NOT EXISTS (SELECT FROM pg_catalog.pg_get_keywords() WHERE word = proname AND catcode <> 'U')
ORDER BY place
