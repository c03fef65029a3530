-- Gives the schema and all that is in it to another role.
CREATE OR REPLACE FUNCTION ebbkeep.hand_over(heir name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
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
