-- The table behind the view ebbkeep.queue, and the zone that the view's comment ends with, unless that is the server's.
SELECT DISTINCT n.nspname || '.' || c.relname AS queue,
       nullif(substring(obj_description(r.ev_class, 'pg_class') FROM ' times in (\S+)$'), current_setting('TimeZone'))
         AS time_zone
FROM pg_rewrite r
JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid AND d.refclassid = 'pg_class'::regclass
JOIN pg_class c ON c.oid = d.refobjid AND c.oid <> r.ev_class
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE r.ev_class = to_regclass('ebbkeep.queue')
