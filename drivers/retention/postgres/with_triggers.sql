-- The tables on which a DELETE or an UPDATE can fire a trigger or a rule, be it that of a partition or a child.
WITH RECURSIVE found (id) AS (
  SELECT tgrelid FROM pg_trigger WHERE NOT tgisinternal AND tgtype & 24 > 0 AND tgname !~ '^ts_'
  UNION SELECT ev_class FROM pg_rewrite WHERE ev_type <> '1'
  UNION SELECT inhparent FROM pg_inherits JOIN found ON inhrelid = id)
SELECT nspname AS schema, relname AS name
FROM found JOIN pg_class c ON c.oid = id JOIN pg_namespace n ON n.oid = relnamespace
