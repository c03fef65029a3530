-- The table that the SQL functions queue rows in, and its time zone, unless that is the server's.
SELECT n.nspname || '.' || c.relname AS queue, nullif(b.time_zone, current_setting('TimeZone')) AS time_zone
FROM ebbkeep.queue_binding b
JOIN pg_class c ON c.oid = coalesce(to_regclass(b.queue), to_regclass(b.successor))
JOIN pg_namespace n ON n.oid = c.relnamespace
