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

-- Rows that ebbkeep put in an application's queue must keep their meaning. They passed through jsonb, which spaces and
-- orders its text in a way that PHP never does.
DO $$
DECLARE
  queue constant text := (SELECT b.queue FROM ebbkeep.queue_binding b WHERE NOT starts_with(b.queue, 'ebbkeep.'));
BEGIN
  IF queue IS NOT NULL THEN
    EXECUTE format($sql$
      UPDATE %s SET data = data::jsonb || '{"ebbkeep: typed": true}'
      WHERE starts_with(data::text, '{"') AND data::text = ebbkeep.try_cast(data::text, NULL::jsonb)::text$sql$, queue);
  END IF;
EXCEPTION WHEN insufficient_privilege THEN
  -- No drain can use such a queue either, and each reports the missing grant.
END $$;

DROP VIEW IF EXISTS ebbkeep.queued, ebbkeep.queue_counts, ebbkeep.queue;
DROP FUNCTION IF EXISTS ebbkeep.queue_marks, ebbkeep.may_see, ebbkeep.is_behind, ebbkeep.upsert_sql, ebbkeep.enqueue,
  ebbkeep.count_rows, ebbkeep.locate, ebbkeep.timescale_lists, ebbkeep.needed_columns;

-- Keys that were written while their table had too many failed rows to compare them with at once. Each supersedes the
-- failed rows of its key whose id is below `before_id`.
CREATE TABLE ebbkeep.written_keys (name text, id bigserial, before_id bigint NOT NULL, data jsonb, PRIMARY KEY (name, id));

-- Neither table ever holds a committed row. ebbkeep.search_latest explains the cascade between them.
CREATE TABLE ebbkeep.searches (id uuid PRIMARY KEY DEFAULT pg_catalog.gen_random_uuid());
CREATE TABLE ebbkeep.search_cascades (id uuid PRIMARY KEY REFERENCES ebbkeep.searches ON DELETE CASCADE);
