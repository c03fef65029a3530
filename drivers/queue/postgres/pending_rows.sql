-- Groups a page of pending rows by where they go. An odd slot is a range of time that has chunks. In an even one, rows
-- are grouped by the chunk that they will create.
SELECT array_agg(id ORDER BY id) AS ids, expired, slot, start, min(tick) AS first_tick, max(tick) AS last_tick,
       to_jsonb(min(t)) #>> '{{}}' AS oldest, to_jsonb(max(t)) #>> '{{}}' AS newest,
       {oldest} AS oldest_number, {newest} AS newest_number
FROM (SELECT id, t, expired, tick, slot,
             CASE WHEN slot % 2 = 0 THEN (floor(tick::numeric / {length}) * {length})::bigint END AS start
      FROM (SELECT id, t, expired, tick, width_bucket(tick, '{{{bounds}}}'::bigint[]) AS slot
            FROM (SELECT id, t, ({expired}) IS TRUE AS expired,
                         CASE WHEN ({expired}) IS NOT TRUE THEN {tick} END AS tick
                  FROM (SELECT q.id, {time} AS t FROM {source} OFFSET 0) timed
                  OFFSET 0) ticked
            OFFSET 0) slotted) placed
GROUP BY expired, slot, start
