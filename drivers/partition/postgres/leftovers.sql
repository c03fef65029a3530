-- What a run has put on table $1 or beside it, or on any table if $1 is NULL, and how to remove it. The comment of a
-- copy of the catch-all is $2, or starts so if $1 is NULL.
SELECT c.oid::regclass AS name, format('the %s on %s', object, c.oid::regclass) AS description, removal
FROM pg_constraint k JOIN pg_class c ON c.oid = k.conrelid, LATERAL (
  SELECT format('index %s', i), format('DROP INDEX %s', i)
  FROM to_regclass(format('%s.ebbkeep_attach_%s', c.relnamespace::regnamespace, c.oid)) i WHERE i IS NOT NULL
  UNION ALL
  SELECT 'constraint ebbkeep_attach', format('ALTER TABLE %s DROP CONSTRAINT ebbkeep_attach', c.oid::regclass)
) objects (object, removal)
WHERE k.conname = 'ebbkeep_attach' AND k.contype = 'c'
  AND ($1::oid IS NULL OR c.oid = $1::oid OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid AND inhparent = $1::oid))
UNION ALL
SELECT c.oid::regclass, format('%s, a copy of rows that are still in their catch-all partition', c.oid::regclass),
       format('DROP TABLE %s', c.oid::regclass)
FROM pg_description d JOIN pg_class c ON d.classoid = 'pg_class'::regclass AND c.oid = d.objoid AND d.objsubid = 0
WHERE c.relkind = 'r' AND NOT c.relispartition AND (d.description = $2 OR ($1::oid IS NULL AND starts_with(d.description, $2)))
