-- What create_hypertable would refuse, with the SQL that fixes it. $1: relation oids. $2: TimescaleDB's version.
WITH t AS (
  SELECT c.oid, relkind, relispartition, relnamespace, relpersistence, relrowsecurity, relforcerowsecurity,
         format('%I.%I', n.nspname, c.relname) AS name
  FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
  WHERE c.oid = ANY ($1::oid[])
)
SELECT oid, 'it is partitioned already' AS fact,
       'remove chunk_interval and compress_after; drop_partitions = true suits it' AS remedy, false AS only_with_rows
FROM t WHERE relkind = 'p'
UNION ALL
SELECT t.oid,
       format('it %s %s', CASE WHEN t.relispartition THEN 'is a partition of' ELSE 'inherits from' END, inhparent::regclass),
       CASE WHEN t.relispartition THEN format('ALTER TABLE %s DETACH PARTITION %s', inhparent::regclass, t.name)
            ELSE format('ALTER TABLE %s NO INHERIT %s', t.name, inhparent::regclass) END, false
FROM t JOIN pg_inherits ON inhrelid = t.oid
UNION ALL
SELECT t.oid, format('%s inherits from it', inhrelid::regclass),
       format('ALTER TABLE %s NO INHERIT %s', inhrelid::regclass, t.name), false
FROM t JOIN pg_inherits ON inhparent = t.oid WHERE t.relkind = 'r'
UNION ALL
SELECT t.oid, format('foreign key %I of %s references it', conname, conrelid::regclass),
       format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname), $2::int >= 21600 AND conrelid <> t.oid
FROM t JOIN pg_constraint ON confrelid = t.oid AND contype = 'f' AND conparentid = 0
UNION ALL
SELECT t.oid, format('its foreign key %I references the hypertable %s', conname, confrelid::regclass),
       format('ALTER TABLE %s DROP CONSTRAINT %I', t.name, conname), false
FROM t JOIN pg_constraint ON conrelid = t.oid AND contype = 'f'
JOIN pg_class r ON r.oid = confrelid
JOIN pg_namespace n ON n.oid = r.relnamespace
WHERE (n.nspname, r.relname) IN (SELECT hypertable_schema, hypertable_name FROM timescaledb_information.dimensions)
UNION ALL
SELECT t.oid, format('its check constraint %I is NO INHERIT', conname),
       format('add it again without that, after: ALTER TABLE %s DROP CONSTRAINT %I', t.name, conname), false
FROM t JOIN pg_constraint ON conrelid = t.oid AND contype = 'c' AND connoinherit
UNION ALL
SELECT t.oid, format('it is in the publication %I', p.pubname),
       format('ALTER PUBLICATION %I DROP TABLE %s', p.pubname, t.name), false
FROM t JOIN pg_publication_rel r ON r.prrelid = t.oid JOIN pg_publication p ON p.oid = r.prpubid
UNION ALL
SELECT t.oid, format('the publication %I is FOR ALL TABLES', p.pubname),
       format('create it again for a list of tables, after: DROP PUBLICATION %I', p.pubname), false
FROM t JOIN pg_publication p ON p.puballtables
UNION ALL
SELECT t.oid, format('it has the rule %I', rulename), format('DROP RULE %I ON %s', rulename, t.name), false
FROM t JOIN pg_rewrite ON ev_class = t.oid
UNION ALL
SELECT t.oid, format('its trigger %I has a transition table', tgname), format('DROP TRIGGER %I ON %s', tgname, t.name), false
FROM t JOIN pg_trigger ON tgrelid = t.oid
WHERE coalesce(tgoldtable, tgnewtable) IS NOT NULL AND (tgtype & 1 = 1 OR $2::int < 21800)
UNION ALL
SELECT t.oid, format('its trigger %I is disabled or set for replication, which TimescaleDB cannot keep before 2.28.3', tgname),
       format('DROP TRIGGER %1$I ON %2$s, or ALTER TABLE %2$s ENABLE TRIGGER %1$I', tgname, t.name), false
FROM t JOIN pg_trigger ON tgrelid = t.oid
WHERE NOT tgisinternal AND tgenabled <> 'O' AND tgname NOT LIKE 'ebbkeep\_%' AND $2::int < 22803
UNION ALL
SELECT oid, 'row-level security is forced on its owner', format('ALTER TABLE %s NO FORCE ROW LEVEL SECURITY', name), false
FROM t WHERE relrowsecurity AND relforcerowsecurity AND row_security_active(oid)
UNION ALL
SELECT t.oid, format('its index %s is not valid', indexrelid::regclass), format('DROP INDEX %s', indexrelid::regclass), false
FROM t JOIN pg_index ON indrelid = t.oid WHERE indisunique AND NOT indisvalid AND t.relkind = 'r'
UNION ALL
SELECT oid, 'it is unlogged', format('ALTER TABLE %s SET LOGGED', name), false
FROM t WHERE relpersistence = 'u' AND $2::int < 22300
UNION ALL
SELECT t.oid, format('its trigger %I reads the name of its table, which would become that of a chunk', tgname),
       format('make %s take the name from TG_ARGV', tgfoid::regprocedure), false
FROM t JOIN pg_trigger ON tgrelid = t.oid AND NOT tgisinternal AND tgtype::integer & 1 = 1 JOIN pg_proc p ON p.oid = tgfoid
WHERE prosrc ~* '\mtg_(table_name|table_schema|relname|relid)\M'
