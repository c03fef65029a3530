-- A table that this role may use in a way that the role $1 may not, apart from ebbkeep's own.
SELECT c.oid::regclass
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace, unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) action
WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND c.oid >= 16384 AND nspname !~ '^(ebbkeep$|pg_|_timescaledb_)'
  AND has_table_privilege(c.oid, action) AND NOT has_table_privilege($1::name, c.oid, action)
LIMIT 1
