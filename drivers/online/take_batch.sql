-- Moves changes from the log to the batch, netted. Returns how many entries it took, and how many rows are to be deleted.
--
-- Removals come first. Once none is left, the copy holds only rows that the table has, so no addition can break a
-- unique key. Until then, additions go back to the log.
WITH removals AS (
  SELECT place FROM {log} WHERE sign < 0 ORDER BY place LIMIT {limit}
), complete AS (
  SELECT count(*) < {limit} FROM removals
), taken AS (
  DELETE FROM {log} WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM {log} WHERE place = ANY (ARRAY(TABLE removals))
    UNION (SELECT ctid FROM {log} WHERE (TABLE complete) ORDER BY place LIMIT {limit})))
  RETURNING place, sign, image, image::{row} AS item
), unskipped AS (
  DELETE FROM {skipped} WHERE first_page = ANY (ARRAY(
    SELECT piece.first_page FROM (SELECT DISTINCT (place::text::point)[0]::bigint FROM taken) pages (page),
      LATERAL (SELECT * FROM {skipped} WHERE first_page <= page ORDER BY first_page DESC LIMIT 1) piece
    WHERE page < piece.end_page))
), net AS (
  -- An addition that goes back must keep its place, where its removal will look for it.
  SELECT min(place) AS place, min(image COLLATE "C") AS image, sum(sign) AS copies,
         array_agg(place) FILTER (WHERE sign > 0) AS added_at, ROW({item_columns})::text COLLATE "C" AS columns,
         sum(sign) < 0 OR {additions} AND (TABLE complete) AS due
  FROM taken
  GROUP BY ROW({item_columns})::text COLLATE "C", CASE WHEN NOT (TABLE complete) THEN taken.place END
  HAVING sum(sign) <> 0
), postponed AS (
  INSERT INTO {log} SELECT place, 1, image FROM net, generate_series(1, copies) WHERE NOT due
), batched AS (
  -- Text does not show all of a value: xml, for one, loses its declaration. So a row that the table still has is taken
  -- from there.
  INSERT INTO {batch}
  SELECT coalesce((SELECT ROW(s.*)::{row} FROM ONLY {source} s
                   WHERE s.ctid = ANY (net.added_at) AND ROW({source_columns})::text COLLATE "C" = net.columns LIMIT 1),
                  image::{row}), copies
  FROM net WHERE due
)
SELECT (SELECT count(*) FROM taken) AS entries, coalesce(-sum(copies), 0) AS removals FROM net WHERE copies < 0
