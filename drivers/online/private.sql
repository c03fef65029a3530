-- The statements that take back every grant on the objects in schema $1, and whatever event triggers have added to its
-- tables.
WITH tables AS (
  SELECT *, oid::regclass AS name FROM pg_class WHERE relnamespace = $1::text::regnamespace AND relkind = 'r'
)
SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', object,
                       CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END) AS statement
FROM (SELECT 'TABLE ' || oid::regclass::text, relowner, relacl FROM pg_class WHERE relnamespace = $1::text::regnamespace
      UNION ALL
      SELECT 'FUNCTION ' || oid::regprocedure::text, proowner, coalesce(proacl, acldefault('f', proowner))
      FROM pg_proc WHERE pronamespace = $1::text::regnamespace
     ) objects (object, owner, acl), aclexplode(acl)
WHERE grantee <> owner
UNION SELECT format('ALTER TABLE %s DISABLE ROW LEVEL SECURITY, NO FORCE ROW LEVEL SECURITY', name)
      FROM tables WHERE relrowsecurity OR relforcerowsecurity
UNION SELECT format('DROP POLICY %I ON %s', polname, name) FROM tables t JOIN pg_policy ON polrelid = t.oid
UNION SELECT format('DROP TRIGGER %I ON %s', tgname, name) FROM tables t JOIN pg_trigger ON tgrelid = t.oid
      WHERE NOT tgisinternal AND tgname <> 'ts_insert_blocker'
UNION SELECT format('ALTER PUBLICATION %I DROP TABLE ONLY %s', pubname, name)
      FROM tables t JOIN pg_publication_rel ON prrelid = t.oid JOIN pg_publication p ON p.oid = prpubid
