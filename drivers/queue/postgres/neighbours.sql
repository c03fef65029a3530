-- At most $4 pending rows of the table $1 to try beside the row $2, with the columns that they name. First come the ids
-- $3, whose chunk is locked already; then the newest row, so that any later write is tried; then a random sample.
SELECT id, CASE WHEN jsonb_typeof(data) = 'object' THEN ARRAY(SELECT jsonb_object_keys(data)) END AS columns
FROM (SELECT id, (SELECT {data} FROM {queue} q WHERE q.id = chosen.id) AS data
      FROM (SELECT id FROM {queue} WHERE status = 0 AND tablename = $1 AND id <> $2
            ORDER BY id = ANY ($3::bigint[]) DESC, id = max(id) OVER () DESC, random() LIMIT $4) chosen
      OFFSET 0) sampled
