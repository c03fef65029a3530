-- Marks the failed rows whose key a later row has written. Grouping, unlike a join, stays linear whatever the planner
-- guesses about either side.
UPDATE {queue} SET errormessage = {note} || coalesce(errormessage, '')
WHERE status + 0 = 2 AND id = ANY (ARRAY(
  SELECT id
  FROM (SELECT unnest(array_agg(id) FILTER (WHERE failed)) AS id, max(id) FILTER (WHERE NOT failed) AS latest
        FROM (SELECT q.id, true, {failed_key}
              FROM (SELECT id, ebbkeep.try_cast(data::text, NULL::jsonb)
                    FROM {queue} WHERE {failed} OFFSET 0) q (id, data)
              UNION ALL
              SELECT q.id, false, {written_key} FROM {written}
              OFFSET 0) keyed (id, failed, {names})
        WHERE ROW({names}) IS NOT NULL
        GROUP BY {names} HAVING bool_or(failed)) clashes
  WHERE id < latest))
