-- Who has locked table $1, or a table that a foreign key links it to, in words. The oldest come first.
SELECT string_agg(format('%s holds %s', coalesce('process ' || pid, 'a prepared transaction'), relation::regclass), ', ')
FROM (SELECT l.pid, relation FROM pg_locks l LEFT JOIN pg_stat_activity a ON a.pid = l.pid
      WHERE granted AND l.pid IS DISTINCT FROM pg_backend_pid()
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
        AND relation IN (SELECT to_regclass($1)::oid UNION SELECT unnest(ARRAY[conrelid, confrelid]) FROM pg_constraint
                         WHERE contype = 'f' AND to_regclass($1) IN (conrelid, confrelid))
      GROUP BY l.pid, relation ORDER BY min(xact_start), l.pid LIMIT 3) holders
