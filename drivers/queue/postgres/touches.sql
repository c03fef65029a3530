-- How many batches are due how many queued rows; then the rows stored, and the rows in a typical touched segment.
WITH queued AS MATERIALIZED (SELECT true AS "ebbkeep all", {values} FROM {source}),
segment AS MATERIALIZED (
  SELECT greatest(avg((SELECT count(*) FROM ({stored}) c WHERE {match})), 1)::float8 AS rows
  FROM (SELECT DISTINCT {segment} FROM queued LIMIT 8) s)
SELECT count(*) AS batches, due, (SELECT count(*) FROM ({stored}) c) AS stored_rows,
       (SELECT rows FROM segment) AS segment_rows
FROM (SELECT count(*) AS due FROM queued
      GROUP BY {segment}, floor({place} * (SELECT ceil(rows / {batch}) FROM segment))) batches
GROUP BY due
