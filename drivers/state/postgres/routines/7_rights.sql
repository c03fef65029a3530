-- Runs last. Every role may use this schema, so what it may do there must not depend on the default privileges of
-- ebbkeep's role.

-- Gives the schema and all that is in it to another role.
CREATE OR REPLACE FUNCTION ebbkeep.hand_over(heir name) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  object text;
BEGIN
  FOR object IN
    SELECT 'SCHEMA ebbkeep'
    UNION ALL
    SELECT format('TABLE ebbkeep.%I', relname) FROM pg_class
    WHERE relnamespace = 'ebbkeep'::regnamespace AND relkind IN ('r', 'v')
    UNION ALL
    SELECT 'FUNCTION ' || oid::regprocedure FROM pg_proc WHERE pronamespace = 'ebbkeep'::regnamespace
  LOOP
    EXECUTE format('ALTER %s OWNER TO %I', object, heir);
  END LOOP;
END $$;

-- Others may write only the columns granted by name, and may not read the queue.
DO $$
DECLARE
  statement text;
BEGIN
  FOR statement IN
    WITH own AS (SELECT oid, relowner, relacl FROM pg_class WHERE relnamespace = 'ebbkeep'::regnamespace)
    SELECT format(template, privilege_type, own.oid::regclass,
                  CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, attname)
    FROM own, LATERAL (
      SELECT 1, 'REVOKE %s ON %s FROM %s', NULL, privilege_type, grantee FROM aclexplode(relacl)
      WHERE grantee <> relowner AND (privilege_type <> 'SELECT' OR own.oid = 'ebbkeep.deferredwrites'::regclass)
      UNION ALL
      -- Revoking a right on a table takes it from the columns too.
      SELECT 2, 'GRANT %1$s (%4$I) ON %2$s TO %3$s', attname, privilege_type, grantee
      FROM pg_attribute, aclexplode(attacl) WHERE attrelid = own.oid
    ) change (turn, template, attname, privilege_type, grantee)
    ORDER BY turn
  LOOP
    EXECUTE statement;
  END LOOP;
END $$;

-- Anyone may call a function that runs with the caller's rights, and nobody one that runs with ebbkeep's: with EXECUTE,
-- a role could attach the gate's triggers to a view of its own, and name any caller.
DO $$
DECLARE
  statement text;
BEGIN
  FOR statement IN
    SELECT CASE WHEN NOT prosecdef THEN format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', oid::regprocedure)
                ELSE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC%s', oid::regprocedure,
                            (SELECT string_agg(', ' || grantee::regrole::text, '') FROM aclexplode(proacl)
                             WHERE grantee NOT IN (0, proowner))) END
    FROM pg_proc WHERE pronamespace = 'ebbkeep'::regnamespace ORDER BY oid
  LOOP
    EXECUTE statement;
  END LOOP;
END $$;
