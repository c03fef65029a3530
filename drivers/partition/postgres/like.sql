-- The statements that create the tables named in $3 (a JSON array) in the schema of table $1, with the columns and checks
-- of $1 and the settings and grants of table $2. With a column in $4 the one new table is partitioned by it, and takes
-- its columns from $5, the name that $1 has by then. With $6 they get all of the model's indexes at once.
-- Run with search_path = pg_catalog.
WITH t AS (
  SELECT c.*, coalesce(c.relnamespace::regnamespace || '.' || quote_ident($5::text), c.oid::regclass::text) AS source
  FROM pg_class c WHERE c.oid = $1
), model AS (
  SELECT * FROM pg_class WHERE oid = $2
), made AS (
  SELECT place, value AS relname, format('%s.%I', t.relnamespace::regnamespace, value) AS name
  FROM t, jsonb_array_elements_text($3::jsonb) WITH ORDINALITY AS names (value, place)
), columns AS (
  SELECT * FROM pg_attribute WHERE attrelid = $2 AND attnum > 0 AND NOT attisdropped
), options AS (
  SELECT attname, string_agg(format('%s%I = %L', prefix, option_name, option_value), ', ') AS list
  FROM (SELECT ''::name, '', reloptions FROM model
        UNION ALL SELECT '', 'toast.', c.reloptions FROM model JOIN pg_class c ON c.oid = model.reltoastrelid
        UNION ALL SELECT attname, '', attoptions FROM columns) owners (attname, prefix, settings),
       pg_options_to_table(settings)
  GROUP BY attname
), indexes AS (
  -- Attaching builds the parent's indexes. These are the model's own, and the one that identifies its rows.
  SELECT i.indisreplident, i.indisunique, substring(pg_get_indexdef(i.indexrelid) FROM length(format(
           'CREATE %sINDEX %I ON %s%s', CASE WHEN i.indisunique THEN 'UNIQUE ' END, c.relname,
           CASE WHEN c.relkind = 'I' THEN 'ONLY ' END, i.indrelid::regclass)) + 1) AS body,
         (SELECT pg_get_constraintdef(k.oid) FROM pg_constraint k
          WHERE k.conindid = i.indexrelid AND k.conrelid = i.indrelid AND k.contype IN ('p', 'u', 'x')) AS constraint_body
  FROM model JOIN pg_index i ON i.indrelid = model.oid JOIN pg_class c ON c.oid = i.indexrelid
  WHERE $4::text IS NULL AND i.indisvalid AND c.relname <> 'ebbkeep_attach_' || model.oid
    AND ($6::boolean OR i.indisreplident OR (model.relispartition AND NOT c.relispartition))
), grants AS (
  SELECT attname, a.* FROM (SELECT NULL::name, coalesce(relacl, acldefault('r', relowner)) FROM model
                            UNION ALL SELECT attname, attacl FROM columns) lists (attname, acl), aclexplode(acl) a
), statements (place, step, text) AS (
  SELECT place, 1, format(
    'CREATE TABLE %s (LIKE %s INCLUDING DEFAULTS INCLUDING GENERATED INCLUDING STORAGE INCLUDING COMPRESSION)%s%s', made.name, t.source,
    coalesce(' PARTITION BY RANGE (' || quote_ident($4::text) || ')', concat(
      (SELECT ' USING ' || quote_ident(amname) FROM pg_am WHERE oid = model.relam AND amname <> 'heap'),
      (SELECT ' WITH (' || list || ')' FROM options WHERE attname = ''))),
    (SELECT ' TABLESPACE ' || quote_ident(spcname) FROM pg_tablespace WHERE oid = model.reltablespace))
  FROM made, t, model
  UNION ALL SELECT place, 2, format('ALTER TABLE %s ADD CONSTRAINT %I %s', name, conname, pg_get_constraintdef(k.oid))
  FROM made, pg_constraint k WHERE k.conrelid = $1 AND k.contype = 'c' AND k.conname <> 'ebbkeep_attach'
  UNION ALL SELECT place, 3, format('ALTER TABLE %s ALTER %I SET STATISTICS %s', name, attname, attstattarget)
  FROM made, columns WHERE attstattarget >= 0
  UNION ALL SELECT place, 3, format('ALTER TABLE %s ALTER %I SET (%s)', name, attname, list) FROM made, options WHERE attname <> ''
  UNION ALL SELECT place, 4, CASE WHEN constraint_body IS NULL
    THEN format('CREATE %sINDEX %s ON %s %s', CASE WHEN indisunique THEN 'UNIQUE ' END, index_name, name, body)
    ELSE format('ALTER TABLE %s ADD %s %s', name, 'CONSTRAINT ' || index_name, constraint_body) END
  FROM made, indexes, LATERAL (SELECT quote_ident(relname || '_id') WHERE indisreplident UNION ALL SELECT NULL LIMIT 1) n (index_name)
  UNION ALL SELECT place, 5, format('ALTER TABLE %s REPLICA IDENTITY %s', name, CASE WHEN relreplident = 'f' THEN 'FULL'
    WHEN EXISTS (SELECT FROM indexes WHERE indisreplident) THEN 'USING INDEX ' || quote_ident(made.relname || '_id') ELSE 'NOTHING' END)
  FROM made, model WHERE relreplident <> 'd'
  -- The parent's policies do not guard a partition that is read by its own name, so there only the owner sees rows.
  -- An event trigger may have enabled or forced it.
  UNION ALL SELECT place, 6, format('ALTER TABLE %s %s ROW LEVEL SECURITY, NO FORCE ROW LEVEL SECURITY', name,
    CASE WHEN t.relrowsecurity THEN 'ENABLE' ELSE 'DISABLE' END)
  FROM made, t WHERE t.relrowsecurity OR EXISTS (SELECT FROM pg_event_trigger)
  UNION ALL SELECT place, 7, format('ALTER TABLE %s OWNER TO %s', name, relowner::regrole) FROM made, t
  -- Default privileges of ebbkeep's role must add nothing.
  UNION ALL SELECT place, 8, format('REVOKE ALL ON %s FROM PUBLIC, %s%s', name, relowner::regrole, (
    SELECT string_agg(DISTINCT ', ' || a.grantee::regrole, '') FROM pg_default_acl d, aclexplode(d.defaclacl) a
    WHERE pg_get_userbyid(d.defaclrole) = current_user AND d.defaclobjtype = 'r' AND a.grantee <> 0)) FROM made, t
  UNION ALL SELECT place, 9, format('GRANT %s ON %s TO %s%s',
    string_agg(concat(privilege_type, ' (' || quote_ident(attname) || ')'), ', '), name,
    CASE grantee WHEN 0 THEN 'PUBLIC' WHEN model.relowner THEN t.relowner::regrole::text ELSE grantee::regrole::text END,
    CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
  FROM made, t, model, grants GROUP BY place, name, grantee, is_grantable, t.relowner, model.relowner
)
SELECT text, step = 2 AND text LIKE '% NOT VALID' AS unvalidated_check
FROM statements ORDER BY place, step, text LIKE '% TO ' || (SELECT relowner::regrole FROM t) DESC, text COLLATE "C"
