-- One reason, if there is any, why leaving a row of table $1 out of a copy would not be the same as deleting it.
SELECT format('foreign key %I of %s refers to it', conname, conrelid::regclass) AS effect
FROM pg_constraint WHERE confrelid = $1::oid AND contype = 'f'
UNION ALL
-- Bit 8 of tgtype is DELETE.
SELECT format('trigger %I runs when a row is deleted', tgname)
FROM pg_trigger WHERE tgrelid = $1::oid AND NOT tgisinternal AND tgname <> 'ebbkeep_capture' AND tgtype::integer & 8 <> 0
UNION ALL
SELECT format('publication %I sends its deletes', pubname)
FROM pg_publication p, pg_get_publication_tables(pubname::text) published WHERE published.relid = $1::oid
UNION ALL
SELECT 'it has partitions, a parent or children' FROM pg_inherits WHERE $1::oid IN (inhrelid, inhparent)
UNION ALL
SELECT 'row-level security applies to it' WHERE row_security_active($1::oid)
LIMIT 1
