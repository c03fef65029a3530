-- The queue that the SQL functions use. Its name is text, so that nothing of ebbkeep's depends on an application's
-- table and blocks its migrations.
CREATE TABLE ebbkeep.queue_binding (
  only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
  queue text,      -- Quoted. ebbkeep's own queue is used while neither this nor the next exists.
  successor text,  -- Where a migration of the application may move it.
  time_zone text NOT NULL
);

-- Until format 2 a view named the queue, and its comment the zone.
INSERT INTO ebbkeep.queue_binding (queue, time_zone)
SELECT (SELECT pg_catalog.format('%I.%I', n.nspname, c.relname)
        FROM pg_rewrite r
        JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid AND d.refclassid = 'pg_class'::regclass
        JOIN pg_class c ON c.oid = d.refobjid AND c.oid <> r.ev_class
        JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE r.ev_class = old.view LIMIT 1),
       coalesce(substring(pg_catalog.obj_description(old.view, 'pg_class') FROM ' times in (\S+)$'),
                pg_catalog.current_setting('TimeZone'))
FROM (SELECT pg_catalog.to_regclass('ebbkeep.queue')::oid) old (view);

DROP VIEW IF EXISTS ebbkeep.queued, ebbkeep.queue_counts, ebbkeep.queue;
DROP FUNCTION IF EXISTS ebbkeep.queue_marks, ebbkeep.may_see, ebbkeep.is_behind, ebbkeep.upsert_sql, ebbkeep.enqueue,
  ebbkeep.count_rows, ebbkeep.locate, ebbkeep.timescale_lists, ebbkeep.needed_columns;
