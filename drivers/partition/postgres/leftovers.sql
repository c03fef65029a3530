-- What attach_proof.cpp has put on table $1 or on its partitions, or on any table if $1 is NULL, and how to remove it.
WITH tables AS (
  SELECT conrelid AS oid FROM pg_constraint WHERE conname = 'ebbkeep_attach' AND contype = 'c'
)
SELECT t.oid::regclass AS name,
       format('ALTER TABLE %s DROP CONSTRAINT IF EXISTS ebbkeep_attach; DROP INDEX IF EXISTS %s.ebbkeep_attach_%s',
              t.oid::regclass, c.relnamespace::regnamespace, t.oid) AS removal
FROM tables t JOIN pg_class c USING (oid)
WHERE $1::oid IS NULL OR t.oid = $1::oid OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = t.oid AND inhparent = $1::oid)
