-- What the application can notice of the table named $1, a line for each trait. A table that takes its place must give
-- the same lines. Run with search_path = pg_catalog.
WITH t AS (
  SELECT * FROM pg_class WHERE oid = to_regclass($1)
), columns AS (
  SELECT a.* FROM t JOIN pg_attribute a ON attrelid = t.oid WHERE attnum > 0 AND NOT attisdropped
)
SELECT format('the owner %s', relowner::regrole) AS trait FROM t
UNION SELECT 'row-level security' FROM t WHERE relrowsecurity
UNION SELECT 'forced row-level security' FROM t WHERE relforcerowsecurity
UNION SELECT format('column %I %s', attname, format_type(atttypid, atttypmod)) FROM columns
UNION SELECT format('constraint %I', conname) FROM t JOIN pg_constraint ON conrelid = t.oid WHERE contype <> 'n' AND conparentid = 0
UNION SELECT format('index %s', indexrelid::regclass) FROM t JOIN pg_index ON indrelid = t.oid
UNION SELECT format('policy %I', polname) FROM t JOIN pg_policy ON polrelid = t.oid
UNION SELECT format('rule %I', rulename) FROM t JOIN pg_rewrite ON ev_class = t.oid
UNION SELECT format('trigger %I (%s)', tgname, tgenabled) FROM t JOIN pg_trigger ON tgrelid = t.oid
      WHERE NOT tgisinternal AND tgname NOT IN ('ebbkeep_capture', 'ts_insert_blocker')
UNION SELECT format('a place in publication %I', pubname)
      FROM t JOIN pg_publication_rel ON prrelid = t.oid JOIN pg_publication p ON p.oid = prpubid
UNION SELECT format('the grant of %s%s to %s', privilege_type, ' (' || quote_ident(attname) || ')',
                    CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
      FROM (SELECT NULL::name, coalesce(relacl, acldefault('r', relowner)) FROM t
            UNION ALL SELECT attname, attacl FROM columns) lists (attname, acl), aclexplode(acl)
