-- The statements that take back every grant on the objects in schema $1.
SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', object,
                       CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END) AS statement
FROM (SELECT 'TABLE ' || oid::regclass::text, relowner, relacl FROM pg_class WHERE relnamespace = $1::text::regnamespace
      UNION ALL
      SELECT 'FUNCTION ' || oid::regprocedure::text, proowner, coalesce(proacl, acldefault('f', proowner))
      FROM pg_proc WHERE pronamespace = $1::text::regnamespace
     ) objects (object, owner, acl), aclexplode(acl)
WHERE grantee <> owner
