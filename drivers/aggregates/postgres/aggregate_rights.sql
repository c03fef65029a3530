-- A list: the role to create an aggregate as, or nothing; then the grants that it gets. Where ebbkeep cannot become the
-- intended owner, that role is granted SELECT instead.
SELECT to_json(CASE WHEN inherits THEN rolname::text ELSE '' END || ARRAY(
  SELECT format('GRANT %s ON %s TO %s', privilege_type, {name}, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
         || CASE WHEN is_grantable THEN ' WITH GRANT OPTION' ELSE '' END
  FROM pg_class, aclexplode(relacl) WHERE oid = {old} AND grantee <> relowner
  UNION ALL
  SELECT format('GRANT SELECT ON %s TO %I', {name}, rolname) WHERE NOT inherits AND rolname <> current_user
  UNION ALL
  SELECT format('GRANT USAGE ON SCHEMA %I TO %I', {schema}, rolname)
  WHERE NOT inherits AND rolname <> current_user AND to_regnamespace(quote_ident({schema})) IS NULL))
FROM pg_class c
JOIN pg_roles r ON r.oid = c.relowner
CROSS JOIN LATERAL (
  SELECT rolname <> current_user AND pg_has_role(r.oid, 'USAGE')
         AND pg_has_role(r.oid, CASE WHEN current_setting('server_version_num')::int >= 160000 THEN 'SET' ELSE 'MEMBER' END)
         AND (rolcanlogin OR NOT {needs_job})
         AND NOT EXISTS (SELECT FROM pg_namespace n WHERE nspname = {schema}
                         AND NOT has_schema_privilege(r.oid, n.oid, 'CREATE'))) may (inherits)
WHERE c.oid = {owned}
