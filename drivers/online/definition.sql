-- (phase, name, text): the statements that build table $1 again in workspace $2 and put the result in its place,
-- in the order in which they run. definition.h says what each phase is. $3 is the time column if the result is a
-- hypertable. Run with search_path = pg_catalog.
WITH RECURSIVE t AS (
  SELECT c.*, c.oid::regclass::text AS name, format('%I.%I', $2::text, c.relname) AS twin,
         format('%I.ebbkeep_copy', $2::text) AS copy,
         CASE WHEN octet_length(c.relname) <= 51
                   AND to_regtype(format('%s.%I', c.relnamespace::regnamespace, c.relname || '_ebbkeep_old')) IS NULL
              THEN c.relname || '_ebbkeep_old' ELSE 'ebbkeep_old_' || c.oid END AS old_name,
         (SELECT inhparent::regclass FROM pg_inherits WHERE inhrelid = c.oid AND c.relispartition) AS parent,
         pg_get_partition_constraintdef(c.oid) AS bound
  FROM pg_class c WHERE c.oid = $1
), columns AS (
  SELECT a.* FROM pg_attribute a WHERE a.attrelid = $1 AND a.attnum > 0 AND NOT a.attisdropped
), types (id) AS (
  -- The columns' types and those that they are made of. Logged rows are text, which means what these say.
  SELECT atttypid FROM columns
  UNION SELECT part FROM types JOIN pg_type y ON y.oid = id, LATERAL (
    SELECT unnest(ARRAY[typelem, typbasetype])
    UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0
    UNION ALL SELECT rngsubtype FROM pg_range WHERE y.oid IN (rngtypid, rngmultitypid)) made_of (part)
), constraints AS (
  SELECT k.*, pg_get_constraintdef(k.oid) AS body FROM pg_constraint k WHERE k.conrelid = $1
), foreign_keys AS (
  -- Those from the table, and those that refer to it or to a table that it is a partition of.
  SELECT k.*, pg_get_constraintdef(k.oid) AS body FROM pg_constraint k
  WHERE contype = 'f' AND conparentid = 0
    AND ($1 IN (conrelid, confrelid) OR confrelid IN (SELECT relid FROM pg_partition_ancestors($1)))
), related (id) AS (
  SELECT unnest(ARRAY[conrelid, confrelid]) FROM foreign_keys
  UNION SELECT confrelid FROM constraints WHERE contype = 'f'
  UNION SELECT parent FROM t
  UNION SELECT nullif(partdefid, 0) FROM t JOIN pg_partitioned_table ON partrelid = parent
), lockable AS (
  SELECT id, id::regclass::text AS name, CASE WHEN id = parent THEN 'ONLY ' ELSE '' END AS scope
  FROM t, related WHERE id <> t.oid AND has_table_privilege(id, 'UPDATE, DELETE, TRUNCATE')
), indexes AS (
  SELECT i.*, c.relname, c.reloptions, c.reltablespace, k.contype, k.body
  FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
  LEFT JOIN constraints k ON k.conindid = i.indexrelid AND k.contype IN ('p', 'u', 'x')
  WHERE i.indrelid = $1
), key_columns AS (
  SELECT indexrelid, indnkeyatts, attname, place, format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname) AS equality
  FROM indexes, ROWS FROM (unnest(indkey::int2[]), unnest(indclass::oid[]), unnest(indcollation::oid[]))
       WITH ORDINALITY k (attnum, class, collates, place)
  JOIN columns USING (attnum) JOIN pg_opclass o ON o.oid = class
  JOIN pg_amop ON amopfamily = opcfamily AND amoplefttype = opcintype AND amoprighttype = opcintype AND amopstrategy = 3
  JOIN pg_operator p ON p.oid = amopopr
  WHERE indisunique AND indpred IS NULL AND (attnotnull OR attname = $3::name) AND attgenerated = '' AND attcollation = collates
), sequences AS (
  SELECT s.*, c.relname, c.relacl, c.oid::regclass::text AS name, format('%I.%I', $2::text, c.relname) AS twin,
         a.attname, a.attidentity, d.deptype = 'i' AS is_identity
  FROM pg_depend d JOIN pg_sequence s ON s.seqrelid = d.objid JOIN pg_class c ON c.oid = d.objid
  JOIN columns a ON a.attnum = d.refobjsubid
  WHERE d.classid = 'pg_class'::regclass AND d.refclassid = d.classid AND d.refobjid = $1
), triggers AS (
  SELECT g.oid, g.xmin AS version, g.tgname, g.tgenabled, g.tgparentid <> 0 AS cloned
  FROM pg_trigger g WHERE g.tgrelid = $1 AND NOT g.tgisinternal
), carried AS (
  SELECT * FROM :replacement_statements
), acls AS (
  SELECT 'TABLE ' || t.copy AS target, NULL::name AS attname, t.relacl AS acl FROM t
  UNION ALL SELECT 'TABLE ' || t.copy, attname, attacl FROM t, columns
  UNION ALL SELECT 'SEQUENCE ' || twin, NULL, relacl FROM sequences WHERE is_identity
), grants AS (
  SELECT target, attname, a.*, CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END AS role
  FROM acls, aclexplode(acl) WITH ORDINALITY a
), parts AS (
  SELECT 'pg_class'::regclass AS class, $1::oid AS id
  UNION SELECT 'pg_class'::regclass, indexrelid FROM indexes
  UNION SELECT 'pg_constraint'::regclass, oid FROM foreign_keys
  UNION SELECT 'pg_class'::regclass, seqrelid FROM sequences WHERE is_identity
  UNION SELECT classid, objid FROM pg_depend
        WHERE refclassid = 'pg_class'::regclass AND refobjid = $1 AND deptype = 'a' AND classid <> refclassid
), options AS (
  SELECT id, attnum, string_agg(format('%s%I = %L', prefix, option_name, option_value), ', ') AS list
  FROM (SELECT oid, 0, '', reloptions FROM t
        UNION ALL SELECT t.oid, 0, 'toast.', c.reloptions FROM t JOIN pg_class c ON c.oid = t.reltoastrelid
        UNION ALL SELECT attrelid, attnum, '', attoptions FROM columns
        UNION ALL SELECT indexrelid, 0, '', reloptions FROM indexes) owners (id, attnum, prefix, settings),
       pg_options_to_table(settings)
  GROUP BY id, attnum
), statements (step, place, phase, name, text) AS (
  -- The number of columns ever added and the trigger's version reveal a change that was made and undone.
  SELECT 1, 0::bigint, 'shape', '', concat_ws(' ', name, relnatts) FROM t
  UNION ALL SELECT 2, attnum, 'shape', '', concat_ws(' ', quote_ident(attname), atttypid, atttypmod, attnotnull,
    attcollation, attstorage, attcompression, attgenerated, pg_get_expr(adbin, adrelid))
  FROM columns LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
  UNION ALL SELECT 2, attnum, 'stored', '', attname::text FROM columns WHERE attgenerated = 's'
  UNION ALL SELECT 3, id::bigint, 'shape', '', concat_ws(' ',
    (SELECT string_agg(oid || enumlabel::text, ' ' ORDER BY oid) FROM pg_enum WHERE enumtypid = id),
    (SELECT string_agg(attname::text || atttypid, ' ' ORDER BY attnum) FROM pg_type y JOIN pg_attribute ON attrelid = typrelid WHERE y.oid = id))
  FROM types
  UNION ALL SELECT 3, 0, 'shape', '', version::text FROM triggers WHERE tgname = 'ebbkeep_capture'

  UNION ALL SELECT 10, 0, 'create', '', format(
    'CREATE %s TABLE %s (LIKE %s INCLUDING DEFAULTS INCLUDING GENERATED INCLUDING STORAGE INCLUDING COMPRESSION) %s %s',
    CASE relpersistence WHEN 'u' THEN 'UNLOGGED' END, twin, name,
    (SELECT 'WITH (' || list || ')' FROM options WHERE id = t.oid AND attnum = 0),
    (SELECT 'TABLESPACE ' || quote_ident(spcname) FROM pg_tablespace WHERE oid = t.reltablespace)) FROM t
  UNION ALL SELECT 11, attnum, 'create', '', format('ALTER TABLE %s ALTER %I SET STATISTICS %s', twin, attname, attstattarget)
  FROM t, columns WHERE attstattarget >= 0
  UNION ALL SELECT 12, attnum, 'create', '', format('ALTER TABLE %s ALTER %I SET (%s)', twin, attname, list)
  FROM t, columns JOIN options USING (attnum) WHERE id = t.oid
  UNION ALL SELECT 13, 0, 'check', '', format('ALTER TABLE %s ADD CONSTRAINT %I %s', twin, conname, body)
  FROM t, constraints WHERE contype = 'c' AND convalidated
  -- This check spares ATTACH PARTITION a scan.
  UNION ALL SELECT 13, 1, 'check', '', format('ALTER TABLE %s ADD CONSTRAINT ebbkeep_bound CHECK (%s)', twin, bound)
  FROM t WHERE bound IS NOT NULL
  UNION ALL SELECT 14, 0, 'create', '', format(
    'ALTER TABLE %s ALTER %I ADD GENERATED %s AS IDENTITY (SEQUENCE NAME %s START %s INCREMENT %s MINVALUE %s MAXVALUE %s CACHE %s %s CYCLE)',
    t.twin, attname, CASE attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END, s.twin,
    seqstart, seqincrement, seqmin, seqmax, seqcache, CASE WHEN NOT seqcycle THEN 'NO' END)
  FROM t, sequences s WHERE is_identity
  UNION ALL SELECT 15, 0, 'create', '', format(
    'GRANT USAGE, CREATE ON SCHEMA %I TO %2$s; ALTER TABLE %3$s OWNER TO %2$s', $2::text, relowner::regrole, twin) FROM t

  UNION ALL SELECT 20, 0, CASE WHEN contype IS NULL THEN 'index' ELSE 'constraint' END, i.relname::text, concat_ws('; ',
    format('SET LOCAL default_tablespace = %L', coalesce((SELECT spcname FROM pg_tablespace WHERE oid = i.reltablespace), '')),
    CASE WHEN contype IS NOT NULL THEN format('ALTER TABLE %s ADD CONSTRAINT %I %s', copy, i.relname, body)
         ELSE head || copy || substr(pg_get_indexdef(indexrelid), length(head || t.name) + 1) END,
    (SELECT format('ALTER INDEX %I.%I SET (%s)', $2::text, i.relname, list) FROM options
     WHERE id = indexrelid AND contype IN ('p', 'u')))
  FROM t, indexes i, format('CREATE %sINDEX %I ON ', CASE WHEN indisunique THEN 'UNIQUE ' END, i.relname) AS head
  UNION ALL SELECT 21, 0, 'immediate', 'ebbkeep_immediate_' || k.oid, format('ALTER TABLE %s ADD CONSTRAINT ebbkeep_immediate_%s %s',
    copy, k.oid, regexp_replace(regexp_replace(body, ' DEFERRABLE( INITIALLY DEFERRED)?$', ''), '^PRIMARY KEY', 'UNIQUE'))
  FROM t, constraints k WHERE condeferrable AND contype IN ('p', 'u', 'x')
  UNION ALL SELECT 22, place, 'key', attname::text, equality FROM key_columns WHERE indexrelid = (
    SELECT indexrelid FROM key_columns GROUP BY indexrelid, indnkeyatts HAVING count(*) = indnkeyatts ORDER BY 1 LIMIT 1)

  UNION ALL SELECT 30, 0, 'grant', '', format('REVOKE ALL ON %s FROM %s', target, relowner::regrole)
  FROM t, acls WHERE attname IS NULL AND acl IS NOT NULL
  UNION ALL SELECT 31, ordinality, 'grant', '', format('GRANT %s %s ON %s TO %s %s', privilege_type,
    '(' || quote_ident(attname) || ')', target, role, CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END) FROM grants

  UNION ALL SELECT 32, 0, 'swap', '', format('ALTER TABLE %s ADD CONSTRAINT %I %s', copy, conname, body)
  FROM t, constraints WHERE contype = 'c' AND NOT convalidated
  UNION ALL SELECT 33, 0, 'swap', '', format('ALTER TABLE %s CLUSTER ON %I', copy, i.relname) FROM t, indexes i WHERE indisclustered
  UNION ALL SELECT 34, 0, 'swap', '', format('ALTER TABLE %s REPLICA IDENTITY %s', copy, CASE relreplident WHEN 'f' THEN 'FULL'
    ELSE coalesce((SELECT 'USING INDEX ' || quote_ident(relname) FROM indexes WHERE indisreplident), 'NOTHING') END)
  FROM t WHERE relreplident <> 'd'
  UNION ALL SELECT 35, 0, 'swap', '', format('ALTER INDEX %I.%I ALTER %s SET STATISTICS %s', $2::text, relname, attnum, attstattarget)
  FROM indexes JOIN pg_attribute ON attrelid = indexrelid WHERE attstattarget >= 0

  UNION ALL SELECT 40, 0, 'lock', '', text FROM carried WHERE stage = 'lock'
  UNION ALL SELECT 41, 0, 'related', '', scope || name FROM lockable
  UNION ALL SELECT 41, (scope = '')::integer, 'lock', '', format('LOCK TABLE %s%s', scope, name) FROM lockable
  UNION ALL SELECT 42, 0, 'lock', '', format('LOCK TABLE %s', name) FROM t
  -- A sequence is locked by a change that changes nothing.
  UNION ALL SELECT 43, 0, 'lock', '', format('ALTER SEQUENCE %s %s', s.name,
    CASE WHEN is_identity THEN 'CACHE ' || seqcache ELSE format('OWNED BY %s.%I', t.name, attname) END) FROM t, sequences s

  UNION ALL SELECT 50, 0, 'swap', '', format('DROP TRIGGER %I ON %s', tgname, name) FROM t, triggers WHERE NOT cloned
  UNION ALL SELECT 51, 0, 'swap', '', format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname) FROM foreign_keys
  UNION ALL SELECT 51, 1, 'swap', '', format('ALTER TABLE %s DETACH PARTITION %s', parent, name) FROM t WHERE parent IS NOT NULL
  UNION ALL SELECT 52, 0, 'swap', '', text FROM carried WHERE stage = 'drop'
  UNION ALL SELECT 53, 0, 'swap', '', format('ALTER TABLE %s ALTER %I DROP DEFAULT', name, attname)
  FROM t, columns WHERE atthasdef AND attgenerated = ''
  UNION ALL SELECT 54, 0, 'swap', '', format(
    'SELECT pg_catalog.setval(%L, last_value, is_called) FROM %s; ALTER TABLE %s ALTER %I DROP IDENTITY', s.twin, s.name, t.name, attname)
  FROM t, sequences s WHERE is_identity
  UNION ALL SELECT DISTINCT 55, 0, 'swap', '', format('REVOKE INSERT, UPDATE, DELETE, TRUNCATE, REFERENCES, TRIGGER ON %s FROM %s', name, role)
  FROM t, grants WHERE grantee <> relowner
  UNION ALL SELECT 56, 0, 'swap', '', format('ALTER INDEX %s RENAME TO ebbkeep_old_%s', indexrelid::regclass, indexrelid) FROM indexes
  UNION ALL SELECT 57, 0, 'swap', '', format(
    'COMMENT ON TABLE %s IS %L; ALTER TABLE %1$s RENAME TO %3$I; ALTER TABLE %4$s RENAME TO %5$I; ALTER TABLE %6$s SET SCHEMA %7$s',
    name, format('%s before it became a hypertable. ebbkeep cleanup drops it.', name), old_name, copy, relname, twin,
    relnamespace::regnamespace) FROM t
  UNION ALL SELECT 58, 0, 'swap', '', format('ALTER SEQUENCE %s OWNED BY %s.%I', s.name, t.name, attname)
  FROM t, sequences s WHERE NOT is_identity
  UNION ALL SELECT 58, 1, 'swap', '', format('ALTER TABLE %s ATTACH PARTITION %s %s; ALTER TABLE %2$s DROP CONSTRAINT IF EXISTS ebbkeep_bound',
    parent, name, pg_get_expr(relpartbound, oid)) FROM t WHERE parent IS NOT NULL
  UNION ALL SELECT 59, 0, 'swap', '', pg_get_triggerdef(oid) FROM triggers WHERE tgname <> 'ebbkeep_capture' AND NOT cloned
  UNION ALL SELECT 59, 1, 'swap', '', format('ALTER TABLE %s %s TRIGGER %I', name,
    CASE tgenabled WHEN 'D' THEN 'DISABLE' WHEN 'R' THEN 'ENABLE REPLICA' ELSE 'ENABLE ALWAYS' END, tgname)
  FROM t, triggers WHERE tgname <> 'ebbkeep_capture' AND tgenabled <> 'O'
  -- Foreign keys that act on one row act in the order in which they were made.
  UNION ALL SELECT 60, k.oid::bigint, 'swap', '', format('ALTER TABLE %s ADD CONSTRAINT %I %s %s', conrelid::regclass, conname, body,
    CASE WHEN convalidated THEN 'NOT VALID' END) FROM foreign_keys k
  UNION ALL SELECT 62, 0, 'swap', '', format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', name) FROM t WHERE relrowsecurity
  UNION ALL SELECT 62, 1, 'swap', '', format('ALTER TABLE %s FORCE ROW LEVEL SECURITY', name) FROM t WHERE relforcerowsecurity
  UNION ALL SELECT 63, 0, 'swap', '', text FROM carried WHERE stage = 'create'
  UNION ALL SELECT 65, 0, 'swap', '', format('COMMENT ON %s %s IS %L',
    regexp_replace(object.type, '^(table|index) | object$', ''), object.identity, description)
  FROM parts JOIN pg_description ON classoid = class AND objoid = id, pg_identify_object(classoid, objoid, objsubid) object
  -- Column lists and row filters came with PostgreSQL 15, so they are read from JSON.
  UNION ALL SELECT 66, 0, 'swap', '', format('ALTER PUBLICATION %I ADD TABLE ONLY %s %s %s', pubname, name,
    (SELECT '(' || string_agg(quote_ident(attname), ', ') || ')' FROM columns WHERE to_jsonb(r) -> 'prattrs' @> to_jsonb(attnum)),
    (SELECT 'WHERE (' || (to_jsonb(g) ->> 'rowfilter') || ')' FROM pg_publication_tables g
     WHERE g.pubname = p.pubname AND format('%I.%I', schemaname, tablename) = name))
  FROM t JOIN pg_publication_rel r ON prrelid = t.oid JOIN pg_publication p ON p.oid = prpubid

  UNION ALL SELECT 70, 0, 'validate', '', json_build_array(conrelid::regclass, conname)::text FROM foreign_keys WHERE convalidated
  UNION ALL SELECT 71, 0, 'old_name', '', old_name FROM t
)
SELECT phase, name, text FROM statements ORDER BY step, place, text COLLATE "C"
