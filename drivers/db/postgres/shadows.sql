-- Whether the search path holds a schema in which any role may create objects; and the first function or operator on
-- it that a stranger has given a built-in name, with the path that leads up to it. PostgreSQL prefers such an object
-- whenever its argument types fit better. So that this query cannot be caught itself, it qualifies every function and
-- compares only values of one type.
WITH path AS (
  SELECT n.oid, nspname, nspowner, nspacl, place
  FROM pg_catalog.unnest(pg_catalog.current_schemas(false)) WITH ORDINALITY s (name, place)
  JOIN pg_catalog.pg_namespace n ON nspname = s.name
), made (kind, name, schema, owner) AS (
  SELECT 'function', proname, pronamespace, proowner FROM pg_catalog.pg_proc p
  WHERE oid >= '16384' AND pronamespace = ANY (ARRAY(SELECT oid FROM path WHERE nspname <> 'ebbkeep')) AND EXISTS (
    SELECT FROM pg_catalog.pg_proc b
    WHERE b.proname = p.proname AND (b.oid < '16384' OR b.probin ^@ '$libdir/timescaledb' AND b.proowner <> p.proowner)
    OFFSET 0)
  UNION ALL
  SELECT 'operator', oprname, oprnamespace, oprowner FROM pg_catalog.pg_operator o
  WHERE oid >= '16384' AND EXISTS (SELECT FROM pg_catalog.pg_operator b WHERE b.oprname = o.oprname AND b.oid < '16384')
), overloads AS (
  SELECT kind, name, nspname, place, owner,
         pg_catalog.pg_has_role(owner, nspowner, 'MEMBER')
           OR pg_catalog.pg_has_role(owner, 'pg_database_owner'::pg_catalog.name, 'MEMBER')
           OR pg_catalog.pg_has_role(owner, session_user, 'MEMBER')
           OR EXISTS (SELECT FROM pg_catalog.aclexplode(nspacl) WHERE grantee = owner AND privilege_type = 'CREATE')
           OR pg_catalog.current_setting('is_superuser') = 'off' AND pg_catalog.pg_has_role(owner, 'MEMBER') AS trusted
  FROM made JOIN path ON path.oid = schema
)
SELECT EXISTS (SELECT FROM path WHERE pg_catalog.has_schema_privilege('public', oid, 'CREATE')) AS writable, shadow.*
FROM (SELECT) one LEFT JOIN (
  SELECT kind, name, nspname, pg_catalog.pg_get_userbyid(owner) AS owner, pg_catalog.current_schemas(false) AS whole_path,
         (SELECT pg_catalog.string_agg(pg_catalog.quote_ident(before.nspname::pg_catalog.text), ',' ORDER BY before.place)
          FROM path before WHERE before.place < o.place) AS safe_path,
         -- Without citext's `=`, for one, a comparison would silently mean something else.
         EXISTS (SELECT FROM overloads lost WHERE lost.trusted AND lost.place >= o.place) AS indispensable
  FROM overloads o WHERE NOT trusted ORDER BY place LIMIT 1
) shadow ON true
