-- The start of the oldest chunk of the retention job $1 that was created less than $2 microseconds after the time from
-- which the job counts its age, or that starts after $3. Times are in microseconds since 1970.
-- A chunk that is dropped can keep its catalog row, and then comes back with its first creation time. That is the rule
-- where $4 is true, and later versions still have the rows from then.
SELECT min(:start)
FROM timescaledb_information.jobs j
JOIN _timescaledb_catalog.hypertable h ON h.id = (j.config ->> 'hypertable_id')::int
JOIN timescaledb_information.chunks c ON (c.hypertable_schema, c.hypertable_name) = (h.schema_name, h.table_name)
WHERE j.job_id = $1::int
  AND ($3::bigint IS NULL OR :start > $3::bigint
       OR (extract(epoch FROM chunk_creation_time) * 1000000 < :reached + $2::bigint AND NOT $4::boolean
           AND NOT EXISTS (SELECT FROM _timescaledb_catalog.chunk k
                           WHERE k.hypertable_id = h.id AND to_jsonb(k) ->> 'dropped' = 'true')))
