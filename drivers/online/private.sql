-- The statements that take back what default privileges granted on the objects in schema $1.
SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', object, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
FROM (SELECT 'TABLE ' || oid::regclass, relowner, relacl FROM pg_class WHERE relnamespace = $1::text::regnamespace
      UNION ALL
      SELECT 'FUNCTION ' || oid::regprocedure, proowner, proacl FROM pg_proc WHERE pronamespace = $1::text::regnamespace
     ) objects (object, owner, acl), aclexplode(acl)
WHERE grantee <> owner
