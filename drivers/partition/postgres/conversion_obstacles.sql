-- (fact, remedy) for each thing that stops ebbkeep from converting the plain table $1, beyond those of obstacles.sql.
-- $2 is the partition column. $3 is a JSON array of the declarations' SQL.
WITH t AS (
  SELECT c.*, format('%s.%I', c.relnamespace::regnamespace, c.relname) AS name FROM pg_class c WHERE c.oid = $1 AND relkind = 'r'
), triggers AS (
  SELECT g.*, p.prosrc, l.lanname FROM t JOIN pg_trigger g ON g.tgrelid = t.oid AND NOT g.tgisinternal
  JOIN pg_proc p ON p.oid = g.tgfoid JOIN pg_language l ON l.oid = p.prolang
), column_pattern (word) AS (
  SELECT '"?' || regexp_replace($2::text, '[^[:alnum:]_]', '.', 'g') || '"?'
), table_pattern (word) AS (
  SELECT '(?<![[:alnum:]_])' || regexp_replace(relname, '[^[:alnum:]_]', '.', 'g') || '(?![[:alnum:]_])' FROM t
), code (object, text) AS (
  -- The SQL in the database and in the declarations that may read or change the table.
  SELECT format('view %s', ev_class::regclass), pg_get_viewdef(ev_class)
  FROM t JOIN pg_depend d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = t.oid
  JOIN pg_rewrite r ON d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid AND r.rulename = '_RETURN'
  UNION
  SELECT format('policy %I', polname), concat_ws(' ', pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid))
  FROM t JOIN pg_policy ON polrelid = t.oid
  UNION
  SELECT format('function %s', p.oid::regprocedure), regexp_replace(prosrc, '--.*', '', 'gn')
  FROM table_pattern, pg_proc p
  WHERE pronamespace::regnamespace::text NOT IN ('pg_catalog', 'information_schema', 'ebbkeep')
    AND (prosrc ~* word OR p.oid IN (SELECT tgfoid FROM triggers))
    AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e')
  UNION
  SELECT format('the declared SQL "%s"', value), value FROM table_pattern, jsonb_array_elements_text($3::jsonb) WHERE value ~* word
)
SELECT format('%s inherits from it', inhrelid::regclass) AS fact, format('ALTER TABLE %s NO INHERIT %s', inhrelid::regclass, t.name) AS remedy
FROM t JOIN pg_inherits ON inhparent = t.oid
UNION
SELECT fact, coalesce(remedy, 'remove partition_interval') FROM :replacement_obstacles
UNION
SELECT format('%s names it with ONLY, which finds no rows in a partitioned table', object), 'remove ONLY there'
FROM code, table_pattern
WHERE text ~* ('(from|join|update|using|truncate|into|,)[[:space:](]*only[[:space:](]+(("[^"]*"|[[:alnum:]_]+)[.])?"?' || word)
UNION
SELECT format('%s uses ctid, which repeats across partitions', object), 'let it use a key, or tableoid together with ctid'
FROM code WHERE text ~* '[[:<:]]ctid[[:>:]]' AND text !~* 'tableoid'
UNION
SELECT format('%s returns xmax, which an INSERT into a partitioned table cannot', object), 'let it tell new rows by a column of the table'
FROM code WHERE text ~* 'insert[^;]*returning[^;]*[[:<:]]xmax[[:>:]]'
UNION
-- Bits 1, 2 and 4 of tgtype are FOR EACH ROW, BEFORE and INSERT.
SELECT format('row trigger %I has a transition table, which a partitioned table cannot have', tgname),
       'make it a statement trigger'
FROM triggers WHERE coalesce(tgoldtable, tgnewtable) IS NOT NULL AND tgtype & 1 = 1
UNION
SELECT format('trigger %I may set %I after a row''s partition has been chosen, which would fail the INSERT', tgname, $2::text),
       'let a default or the application give that value, or set partition_by to another column'
FROM triggers, column_pattern
WHERE tgtype & 7 = 7 AND CASE lanname
  WHEN 'plpgsql' THEN regexp_replace(prosrc, '--.*', '', 'gn') ~* format(
    '(;|/|begin|then|else|loop)[[:space:]]*new([[:space:]]*[.][[:space:]]*%1$s)?[[:space:]]*:?=|into[^;]*new[.]%1$s[^[:alnum:]_]'
    '|(;|begin|then|else)[[:space:]]*return[[:>:]](?![[:space:]]*(new|old|null|coalesce[(](new|old|[, ])*[)])[[:space:]]*;)', word)
  ELSE (prosrc || encode(tgargs, 'escape')) ~* word END
UNION
SELECT format('row trigger %I uses the name of its table, and would get a partition''s', tgname),
       'let its function use pg_partition_root(TG_RELID), or TG_RELID where that is NULL'
FROM triggers WHERE tgtype & 1 = 1 AND prosrc ~* 'tg_(table_name|relname|relid)' AND prosrc !~* 'pg_partition_root'
UNION
SELECT format('before PostgreSQL 15, foreign key %I of %s would take an UPDATE that moves a row for a DELETE', conname, conrelid::regclass),
       'make it ON UPDATE NO ACTION ON DELETE NO ACTION, or upgrade PostgreSQL'
FROM t JOIN pg_constraint ON confrelid = t.oid AND contype = 'f'
WHERE current_setting('server_version_num')::int < 150000
  AND (confupdtype IN ('c', 'n', 'd') OR confdeltype IN ('c', 'n', 'd'))
UNION
SELECT format('constraint %I is not validated', conname), format('ALTER TABLE %s VALIDATE CONSTRAINT %I', t.name, conname)
FROM t JOIN pg_constraint ON conrelid = t.oid WHERE contype = 'f' AND NOT convalidated AND confrelid <> t.oid AND conparentid = 0
UNION
SELECT format('constraint %I is %s, which a partitioned table cannot have', conname,
              CASE contype WHEN 'x' THEN 'an exclusion' ELSE 'NO INHERIT' END),
       format('remove partition_interval, or: ALTER TABLE %s DROP CONSTRAINT %I', t.name, conname)
FROM t JOIN pg_constraint ON conrelid = t.oid WHERE contype = 'x' OR (contype IN ('c', 'n') AND connoinherit)
UNION
SELECT 'it is unlogged', format('ALTER TABLE %s SET LOGGED', name) FROM t WHERE relpersistence = 'u'
ORDER BY 1
