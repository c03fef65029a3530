-- What the schema ebbkeep holds. A sequence that belongs to a column goes with its table, and is not listed.
SELECT o.type, o.identity, c.relname,
       coalesce(p.proowner <> (SELECT relowner FROM pg_class WHERE oid = to_regclass('ebbkeep.format')), false) AS foreign_routine
FROM pg_depend d
CROSS JOIN pg_identify_object(d.classid, d.objid, 0) o
LEFT JOIN pg_class c ON d.classid = 'pg_class'::regclass AND c.oid = d.objid
LEFT JOIN pg_proc p ON d.classid = 'pg_proc'::regclass AND p.oid = d.objid
WHERE d.refclassid = 'pg_namespace'::regclass AND d.refobjid = 'ebbkeep'::regnamespace AND d.deptype = 'n'
  AND NOT (o.type = 'sequence' AND EXISTS (SELECT FROM pg_depend own WHERE (own.classid, own.objid) = (d.classid, d.objid)
                                                                       AND own.deptype IN ('a', 'i')))
ORDER BY o.type <> 'table', o.type, o.identity
