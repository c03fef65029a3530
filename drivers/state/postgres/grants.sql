-- The GRANTs and REVOKEs that ebbkeep's schema needs, in order, each with the role that owns its object.
-- $1: the lines of routines/ that grant a right to PUBLIC. Those are all that PUBLIC may change.
WITH own AS (
  SELECT c.oid, format('ebbkeep.%I', relname) AS name, relname, relkind, relowner, relacl,
         -- Only a queue holds the application's rows.
         EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attname = 'data') AS is_queue
  FROM pg_class c
  WHERE c.oid >= 16384 AND relnamespace = 'ebbkeep'::regnamespace AND relkind IN ('r', 'v', 'S')
    AND NOT EXISTS (SELECT FROM ebbkeep.aggregates WHERE schema_name = 'ebbkeep' AND table_name = relname)
), declared AS (
  SELECT object[1] AS object, action[1] AS action, attribute
  FROM regexp_matches($1, '^GRANT (.+) ON (?:FUNCTION )?(ebbkeep\..+) TO PUBLIC;', 'gn') line
  CROSS JOIN regexp_matches(line[1], '([A-Z]+)(?: \(([^)]*)\))?', 'g') action
  CROSS JOIN regexp_matches(line[2], 'ebbkeep\.(\w+)', 'g') object
  LEFT JOIN string_to_table(action[2], ', ') attribute ON true
), user_tables AS MATERIALIZED (
  SELECT c.oid, t.name IS NOT NULL AS recorded
  FROM pg_class c
  JOIN pg_namespace n ON n.oid = relnamespace
  LEFT JOIN ebbkeep.tables t ON t.schema_name = nspname::text COLLATE "default" AND t.table_name = relname::text COLLATE "default"
  LEFT JOIN ebbkeep.aggregates a ON a.schema_name = nspname::text COLLATE "default" AND a.table_name = relname::text COLLATE "default"
  WHERE c.oid >= 16384 AND relkind IN ('r', 'p') AND nspname !~ '^(ebbkeep$|ebbkeep_online_|pg_|_timescaledb_)'
    AND (t.name IS NOT NULL OR a.name IS NULL AND NOT relispartition AND NOT EXISTS (
      SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e'))
), readers AS MATERIALIZED (
  -- The roles that could dump the database without ebbkeep.
  SELECT r.oid FROM pg_roles r
  WHERE r.oid >= 16384 AND NOT rolsuper
    AND NOT EXISTS (SELECT FROM user_tables u WHERE NOT has_table_privilege(r.oid, u.oid, 'SELECT'))
    AND (EXISTS (TABLE user_tables) OR r.oid = (SELECT datdba FROM pg_database WHERE datname = current_database()))
), excess AS (
  SELECT own.*, g.grantee, g.privilege_type
  FROM own, aclexplode(relacl) g
  WHERE g.grantee <> relowner AND g.grantor = relowner AND CASE
    WHEN g.privilege_type = 'SELECT' THEN
      is_queue AND g.grantee NOT IN (TABLE readers) AND (g.grantee = 0 OR (
        SELECT bool_and(has_table_privilege(g.grantee, u.oid, 'SELECT')) FROM user_tables u WHERE recorded) IS NOT TRUE)
    WHEN g.grantee = 0 THEN (relname::text, g.privilege_type) NOT IN (SELECT object, action FROM declared WHERE attribute IS NULL)
    -- A grant to a role by name is deliberate, unless it came from default privileges. On a view it would let that
    -- role set the column that names the caller.
    ELSE relkind = 'v' OR EXISTS (
      SELECT FROM pg_default_acl, aclexplode(defaclacl) d
      WHERE defaclrole = relowner AND (d.grantee, d.privilege_type) = (g.grantee, g.privilege_type)) END
), routines AS (
  -- With EXECUTE on a function that has ebbkeep's rights, a role could attach it to a view of its own as a trigger.
  SELECT format('ebbkeep.%I(%s)', proname, oidvectortypes(proargtypes)) AS name, proowner,
         coalesce(proacl, acldefault('f', proowner)) AS acl,
         NOT prosecdef OR proname::text IN (SELECT object FROM declared WHERE action = 'EXECUTE') AS open
  FROM pg_proc WHERE oid >= 16384 AND pronamespace = 'ebbkeep'::regnamespace
), changes (turn, template, action, object, grantee, owner) AS (
  SELECT 1, 'REVOKE %s ON %s FROM %s CASCADE', privilege_type, name, grantee, relowner FROM excess
  UNION ALL
  SELECT 1, 'REVOKE %s ON FUNCTION %s FROM %s CASCADE', 'EXECUTE', name, grantee, proowner
  FROM routines, aclexplode(acl) WHERE NOT open AND grantee <> proowner AND grantor = proowner
  UNION ALL
  SELECT 2, 'GRANT %s ON SCHEMA %s TO %s', 'USAGE', 'ebbkeep', 0, nspowner
  FROM pg_namespace WHERE nspname = 'ebbkeep' AND NOT has_schema_privilege('public', oid, 'USAGE')
  UNION ALL
  SELECT 2, 'GRANT %s ON FUNCTION %s TO %s', 'EXECUTE', name, 0, proowner
  FROM routines WHERE open AND NOT EXISTS (SELECT FROM aclexplode(acl) WHERE grantee = 0)
  UNION ALL
  -- Revoking a right on a table takes it from the columns too.
  SELECT 2, 'GRANT %s ON %s TO %s', concat(action, ' (' || attribute || ')'), name, 0, relowner
  FROM declared JOIN own ON relname = object
  WHERE (own.oid, 0, action) IN (SELECT oid, grantee, privilege_type FROM excess)
     OR NOT CASE WHEN attribute IS NULL THEN has_table_privilege('public', own.oid, action)
                 ELSE has_column_privilege('public', own.oid, attribute, action) END
  UNION ALL
  SELECT 2, 'GRANT %s ON %s TO %s', 'SELECT', name, r.oid, relowner
  FROM own, readers r
  WHERE relkind <> 'v'
    AND (NOT has_table_privilege(r.oid, own.oid, 'SELECT')
         OR r.oid <> relowner AND (own.oid, 0, 'SELECT') IN (SELECT oid, grantee, privilege_type FROM excess))
    AND NOT EXISTS (SELECT FROM readers g WHERE g.oid <> r.oid AND pg_has_role(r.oid, g.oid, 'USAGE'))
)
SELECT format(template, action, string_agg(object, ', ' ORDER BY object),
              CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END) AS statement,
       owner::regrole AS owner, pg_has_role(owner, 'USAGE') AS possible
FROM changes GROUP BY turn, template, action, grantee, owner ORDER BY turn, 1
