-- Something on which this role has a right that the role $1 lacks. Two kinds do not count: the server's statistics;
-- and ebbkeep's own schema when $1 owns the database, since that role may own the schema anyway.
SELECT c.oid::regclass::text
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace,
     unnest('{SELECT,INSERT,UPDATE,DELETE,TRUNCATE}'::text[]) action
WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND c.oid >= 16384 AND nspname !~ '^(ebbkeep$|pg_|_timescaledb_)'
  AND NOT has_table_privilege($1::name, c.oid, action)
  AND CASE WHEN action IN ('DELETE', 'TRUNCATE') THEN has_table_privilege(c.oid, action)
           ELSE has_any_column_privilege(c.oid, action) END
UNION ALL
SELECT p.oid::regprocedure::text FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
WHERE proacl IS NOT NULL AND nspname !~ '^(ebbkeep$|pg_temp_)' AND has_function_privilege(p.oid, 'EXECUTE')
  AND NOT has_function_privilege($1::name, p.oid, 'EXECUTE')
  AND NOT has_function_privilege('pg_read_all_stats', p.oid, 'EXECUTE')
UNION ALL
SELECT 'the whole server' FROM pg_roles own, pg_roles other
WHERE own.rolname = session_user AND other.rolname = $1::name
  AND (own.rolsuper OR own.rolcreaterole > other.rolcreaterole OR own.rolbypassrls > other.rolbypassrls
       OR own.rolreplication > other.rolreplication)
UNION ALL
SELECT format('what the role %I may use', rolname) FROM pg_roles
WHERE rolname NOT IN (session_user, 'pg_read_all_stats') AND pg_has_role(oid, 'MEMBER')
  AND NOT pg_has_role($1::name, oid, 'MEMBER')
UNION ALL
SELECT 'the schema ebbkeep' WHERE NOT pg_has_role($1::name, 'pg_database_owner', 'MEMBER')
LIMIT 1
