-- (stage, text): the statements that carry the views, statistics objects and policies of table $1 over to a table that
-- takes its name. `lock` comes first, `drop` runs before the rename, and `create` after it.
-- Run with search_path = pg_catalog.
WITH views AS (
  SELECT v.* FROM pg_class v WHERE v.relkind = 'v' AND v.oid IN (
    SELECT r.ev_class FROM pg_depend d JOIN pg_rewrite r ON r.oid = d.objid
    WHERE d.classid = 'pg_rewrite'::regclass AND d.refclassid = 'pg_class'::regclass AND d.refobjid = $1)
), statistics AS (
  SELECT x.*, format('%s.%I', x.stxnamespace::regnamespace, x.stxname) AS name FROM pg_statistic_ext x WHERE x.stxrelid = $1
)
-- LOCK TABLE would take every table under a view, so a change that changes nothing locks it.
SELECT 'lock' AS stage, format('ALTER VIEW %s OWNER TO %s', oid::regclass, relowner::regrole) AS text FROM views
UNION ALL SELECT 'drop', format('DROP STATISTICS %s', name) FROM statistics
UNION ALL SELECT 'create', format('%s; ALTER STATISTICS %s SET STATISTICS %s; ALTER STATISTICS %2$s OWNER TO %4$s',
  pg_get_statisticsobjdef(oid), name, coalesce(stxstattarget, -1), stxowner::regrole) FROM statistics
UNION ALL SELECT 'create', format('CREATE OR REPLACE VIEW %s %s AS %s', oid::regclass,
  (SELECT 'WITH (' || string_agg(format('%I = %L', option_name, option_value), ', ') || ')' FROM pg_options_to_table(reloptions)),
  rtrim(pg_get_viewdef(oid), ';')) FROM views
UNION ALL SELECT 'create', format('CREATE POLICY %I ON %s AS %s FOR %s TO %s %s %s', polname, polrelid::regclass,
  CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,
  CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE' WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
  (SELECT string_agg(CASE role WHEN 0 THEN 'PUBLIC' ELSE role::regrole::text END, ', ') FROM unnest(polroles) AS role),
  'USING (' || pg_get_expr(polqual, polrelid) || ')', 'WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')')
FROM pg_policy WHERE polrelid = $1
