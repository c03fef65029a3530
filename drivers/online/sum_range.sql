-- What a range of the heap holds, less what the trigger has noted of it. Only a replay changes these figures.
SELECT coalesce(sum(staying), 0) AS rows, coalesce(sum(hash), 0) AS hash, coalesce(sum(total - staying), 0) AS left_behind
FROM (SELECT count(*), count(*) FILTER (WHERE {stays}), sum({row_hash}) FILTER (WHERE {stays})
      FROM ONLY {source} s WHERE ctid >= {first} AND ctid < {end}
      UNION ALL
      SELECT -sum(sign), -sum(sign), -sum(sign::bigint * {item_hash})
      FROM (SELECT sign, image::{row} AS item FROM {log} WHERE place >= {first} AND place < {end} OFFSET 0) changes
      UNION ALL
      SELECT -sum(sign), 0, 0 FROM {left} WHERE place >= {first} AND place < {end}
) parts (total, staying, hash)
