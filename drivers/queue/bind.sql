-- Points the SQL functions at the configured queue.
DROP VIEW IF EXISTS ebbkeep.queued, ebbkeep.queue_counts, ebbkeep.queue;

CREATE VIEW ebbkeep.queue AS
SELECT id, tablename, targetdate, data, status, createdat, processedat, errormessage FROM {queue};
ALTER VIEW ebbkeep.queue ALTER createdat SET DEFAULT now() AT TIME ZONE {zone};
COMMENT ON VIEW ebbkeep.queue IS {binding};

-- Default privileges must not open a way round the gate.
DO $$
DECLARE
  grantee text;
BEGIN
  FOR grantee IN SELECT CASE g.grantee WHEN 0 THEN 'PUBLIC' ELSE g.grantee::regrole::text END
                 FROM pg_class, aclexplode(relacl) g
                 WHERE oid = 'ebbkeep.queue'::regclass AND g.grantee <> relowner LOOP
    EXECUTE 'REVOKE ALL ON ebbkeep.queue FROM ' || grantee;
  END LOOP;
END $$;

-- Selecting from a subquery keeps the view from being updatable.
CREATE VIEW ebbkeep.queued WITH (security_barrier) AS
SELECT tablename::text, targetdate, status
FROM (SELECT tablename, targetdate, status FROM ebbkeep.queue) q WHERE ebbkeep.may_see(tablename);

-- Naming count(*) keeps the planner from checking rights for every row rather than for every table.
CREATE VIEW ebbkeep.queue_counts WITH (security_barrier) AS
SELECT tablename::text, status, count(*) AS rows FROM ebbkeep.queue GROUP BY tablename, status
HAVING count(*) = 0 OR ebbkeep.may_see(tablename);

GRANT SELECT ON ebbkeep.queued, ebbkeep.queue_counts TO PUBLIC;

-- The values of `targetdate` under which a row for this time may have been queued.
CREATE OR REPLACE FUNCTION ebbkeep.queue_marks(moment timestamptz, zone text) RETURNS timestamp[]
LANGUAGE sql STABLE AS {marks};
GRANT EXECUTE ON FUNCTION ebbkeep.queue_marks TO PUBLIC;
