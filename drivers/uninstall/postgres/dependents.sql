-- Objects outside the schema ebbkeep that use something in it, and that CASCADE would drop.
WITH own AS MATERIALIZED (
  SELECT 'pg_class'::regclass AS class, oid FROM pg_class WHERE relnamespace = 'ebbkeep'::regnamespace
  UNION ALL SELECT 'pg_proc'::regclass, oid FROM pg_proc WHERE pronamespace = 'ebbkeep'::regnamespace
  UNION ALL SELECT 'pg_type'::regclass, oid FROM pg_type WHERE typnamespace = 'ebbkeep'::regnamespace),
users AS MATERIALIZED (
  SELECT d.* FROM pg_depend d JOIN own ON (own.class, own.oid) = (d.refclassid, d.refobjid) WHERE d.deptype = 'n')
SELECT DISTINCT pg_describe_object(classid, objid, objsubid) AS dependent,
       pg_describe_object(refclassid, refobjid, 0) AS used
FROM users
WHERE coalesce((pg_identify_object(classid, objid, objsubid)).schema,
               (pg_identify_object_as_address(classid, objid, objsubid)).object_names[1]) IS DISTINCT FROM 'ebbkeep'
ORDER BY 1, 2
