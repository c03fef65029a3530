-- (phase, text): the statements that put a partitioned table in the place of table $1, which is renamed to $2. `lock` takes
-- locks on what else depends on it. `before` and `after` run around the creation of the parent. Definitions name the
-- table, so that they bind to the parent by then. Run with search_path = pg_catalog.
WITH t AS (
  SELECT c.*, c.oid::regclass::text AS name, format('%s.%I', c.relnamespace::regnamespace, $2::text) AS first
  FROM pg_class c WHERE c.oid = $1
), indexes AS (
  SELECT i.*, c.relname, c.reltablespace, row_number() OVER (ORDER BY i.indexrelid) AS place,
         (SELECT pg_get_constraintdef(k.oid) FROM pg_constraint k
          WHERE k.conindid = i.indexrelid AND k.conrelid = $1 AND k.contype IN ('p', 'u')) AS constraint_body
  FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid WHERE i.indrelid = $1 AND c.relname <> 'ebbkeep_attach_' || $1::oid
), sequences AS (
  SELECT s.*, c.relacl, c.oid::regclass::text AS name, a.attname, a.attidentity, d.deptype = 'i' AS is_identity,
         format('%s.ebbkeep_old_%s', c.relnamespace::regnamespace, c.oid) AS old_name
  FROM pg_depend d JOIN pg_sequence s ON s.seqrelid = d.objid JOIN pg_class c ON c.oid = d.objid
  JOIN pg_attribute a ON a.attrelid = $1 AND a.attnum = d.refobjsubid
  WHERE d.classid = 'pg_class'::regclass AND d.refclassid = d.classid AND d.refobjid = $1
), triggers AS (
  SELECT * FROM pg_trigger WHERE tgrelid = $1 AND NOT tgisinternal
), carried AS (
  SELECT * FROM :replacement_statements
), publications AS (
  -- Column lists and row filters came with PostgreSQL 15, so they are read through JSON.
  SELECT p.pubname, to_jsonb(m) ->> 'rowfilter' AS filter,
         (SELECT string_agg(quote_ident(value), ', ') FROM jsonb_array_elements_text(to_jsonb(m) -> 'attnames')
          WHERE to_jsonb(r) ->> 'prattrs' IS NOT NULL) AS columns
  FROM t JOIN pg_publication_rel r ON r.prrelid = t.oid JOIN pg_publication p ON p.oid = r.prpubid
  JOIN pg_namespace n ON n.oid = t.relnamespace
  JOIN pg_publication_tables m ON (m.pubname, m.schemaname, m.tablename) = (p.pubname, n.nspname, t.relname)
), commented AS (
  SELECT 'pg_class'::regclass AS class, $1::oid AS id
  UNION SELECT 'pg_class'::regclass, indexrelid FROM indexes
  UNION SELECT 'pg_class'::regclass, seqrelid FROM sequences WHERE is_identity
  UNION SELECT classid, objid FROM pg_depend
        WHERE refclassid = 'pg_class'::regclass AND refobjid = $1 AND deptype = 'a' AND classid <> refclassid
  EXCEPT SELECT 'pg_constraint'::regclass, oid FROM pg_constraint WHERE confrelid = $1
), statements (step, place, phase, text) AS (
  SELECT 1, 0::bigint, 'lock', text FROM carried WHERE stage = 'lock'

  UNION ALL SELECT 10, 0, 'before', format('DROP TRIGGER %I ON %s', tgname, name) FROM t, triggers
  UNION ALL SELECT 11, 0, 'before', format('DROP POLICY %I ON %s', polname, name) FROM t JOIN pg_policy ON polrelid = t.oid
  UNION ALL SELECT 12, 0, 'before', format('ALTER TABLE %s NO FORCE ROW LEVEL SECURITY', name) FROM t WHERE relforcerowsecurity
  UNION ALL SELECT 13, 0, 'before', text FROM carried WHERE stage = 'drop'
  UNION ALL SELECT 14, 0, 'before', format('ALTER PUBLICATION %I DROP TABLE %s', pubname, name) FROM t, publications
  UNION ALL SELECT 15, 0, 'before', format('ALTER INDEX %s RENAME TO %I', indexrelid::regclass,
    $2::text || CASE WHEN indisprimary THEN '_pkey' ELSE '_idx' || place END) FROM indexes
  UNION ALL SELECT 16, 0, 'before', format('ALTER SEQUENCE %s RENAME TO ebbkeep_old_%s', name, seqrelid) FROM sequences WHERE is_identity
  UNION ALL SELECT 17, 0, 'before', format('ALTER TABLE %s RENAME TO %I', name, $2::text) FROM t

  UNION ALL SELECT 20, 0, 'after', format('ALTER SEQUENCE %s OWNED BY %s.%I', s.name, t.name, attname)
  FROM t, sequences s WHERE NOT is_identity
  UNION ALL SELECT 21, 0, 'after', format(
    'ALTER TABLE %s ALTER %I ADD GENERATED %s AS IDENTITY (SEQUENCE NAME %s START %s INCREMENT %s MINVALUE %s MAXVALUE %s CACHE %s %s CYCLE); '
    'SELECT pg_catalog.setval(%4$L, last_value, is_called) FROM %11$s; ALTER TABLE %12$s ALTER %2$I DROP IDENTITY',
    t.name, attname, CASE attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END, s.name, seqstart, seqincrement, seqmin,
    seqmax, seqcache, CASE WHEN NOT seqcycle THEN 'NO' END, old_name, first) FROM t, sequences s WHERE is_identity
  UNION ALL SELECT 22, 0, 'after', format('REVOKE ALL ON SEQUENCE %s FROM %s', s.name,
    CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END)
  FROM t, sequences s, pg_default_acl d, aclexplode(d.defaclacl) a WHERE is_identity AND d.defaclobjtype = 'S' AND a.grantee <> t.relowner
  UNION ALL SELECT 22, 1, 'after', format('GRANT %s ON SEQUENCE %s TO %s%s', privilege_type, name,
    CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
  FROM sequences, aclexplode(relacl) WHERE is_identity
  -- Attaching finds the same indexes and foreign keys on the partition, and so builds and checks nothing.
  UNION ALL SELECT 23, place, 'after', concat_ws('; ',
    coalesce(format('ALTER TABLE %s ADD CONSTRAINT %I ', name, i.relname) || constraint_body, pg_get_indexdef(indexrelid)),
    (SELECT format('ALTER INDEX %s SET TABLESPACE %I', indexrelid::regclass, spcname) FROM pg_tablespace WHERE oid = i.reltablespace),
    CASE WHEN indisreplident THEN format('ALTER TABLE %s REPLICA IDENTITY USING INDEX %I', name, i.relname) END) FROM t, indexes i
  UNION ALL SELECT 24, k.oid::bigint, 'after', format('ALTER TABLE %s ADD CONSTRAINT %I %s', name, conname, pg_get_constraintdef(k.oid))
  FROM t JOIN pg_constraint k ON conrelid = t.oid AND contype = 'f' AND conparentid = 0 AND confrelid <> t.oid
  UNION ALL SELECT 25, 0, 'after', pg_get_triggerdef(oid) FROM triggers
  UNION ALL SELECT 26, 0, 'after', format('ALTER TABLE %s %s TRIGGER %I', name,
    CASE tgenabled WHEN 'D' THEN 'DISABLE' WHEN 'R' THEN 'ENABLE REPLICA' ELSE 'ENABLE ALWAYS' END, tgname)
  FROM t, triggers WHERE tgenabled <> 'O'
  UNION ALL SELECT 27, 0, 'after', text FROM carried WHERE stage = 'create'
  UNION ALL SELECT 28, 0, 'after', format('ALTER TABLE %s FORCE ROW LEVEL SECURITY', name) FROM t WHERE relforcerowsecurity
  UNION ALL SELECT 31, 0, 'after', format('ALTER PUBLICATION %I ADD TABLE %s%s%s', pubname, name, ' (' || columns || ')',
    ' WHERE (' || filter || ')') FROM t, publications
  UNION ALL SELECT 32, 0, 'after', format('COMMENT ON %s %s IS %L',
    regexp_replace(object.type, '^(table|index) | object$', ''), object.identity, description)
  FROM commented JOIN pg_description ON classoid = class AND objoid = id, pg_identify_object(classoid, objoid, objsubid) object
)
SELECT phase, text FROM statements ORDER BY step, place, text COLLATE "C"
