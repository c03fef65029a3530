-- Whether this role may use, and can trust, ebbkeep's schema. No row when there is none.
-- Whoever owns the schema, its table `format` or one of its functions can run code with this role's rights. That is
-- safe only for an administrator, a role that has those rights already, or one that this role was made a member of.
WITH RECURSIVE joined (id) AS (
  SELECT oid FROM pg_roles WHERE rolname = session_user
  UNION
  SELECT roleid FROM pg_auth_members JOIN joined ON member = id)
SELECT f.oid IS NOT NULL AS installed,
       EXISTS (SELECT FROM pg_proc WHERE proname = 'hand_over' AND pronamespace = n.oid) AS has_routines,
       has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(f.oid, 'SELECT') AS readable,
       has_table_privilege(f.oid, 'INSERT') AS writable,
       keeper.rolname AS keeper, keeper.rolsuper AS keeper_is_superuser, current_user AS me,
       (SELECT min(r.rolname::text) FROM pg_roles r
        WHERE r.oid IN (SELECT n.nspowner UNION SELECT f.relowner
                        UNION SELECT proowner FROM pg_proc WHERE oid >= 16384 AND pronamespace = n.oid)
          AND NOT (r.oid IN (TABLE joined) OR r.rolcreaterole OR r.rolname = 'ebbkeep'
                   OR pg_has_role(r.oid, session_user, 'MEMBER')
                   OR pg_has_role(r.oid, 'pg_database_owner', 'MEMBER'))) AS stranger
FROM pg_namespace n
LEFT JOIN pg_class f ON f.relnamespace = n.oid AND f.relname = 'format'
LEFT JOIN pg_roles keeper ON keeper.oid = f.relowner
WHERE n.nspname = 'ebbkeep'
