-- Rows at places that the log has touched are logged afresh instead of copied. So the copy holds only rows that
-- were in the table when the capture began, and pieces read at different times cannot break a unique key.
WITH forgotten AS (
  DELETE FROM {log} WHERE place >= {first} AND place < {end} RETURNING place
), touched AS (
  SELECT DISTINCT place FROM forgotten
), logged AS (
  INSERT INTO {log} SELECT s.ctid, 1, pg_catalog.textin(pg_catalog.record_out(s.*)) FROM ONLY {source} s
  WHERE s.ctid = ANY (ARRAY(SELECT place FROM touched)) AND {stays}
)
INSERT INTO {copy} ({columns}) OVERRIDING SYSTEM VALUE
SELECT {columns} FROM ONLY {source} s
WHERE s.ctid >= {first} AND s.ctid < {end} AND {stays}
  AND (NOT EXISTS (SELECT FROM touched) OR s.ctid NOT IN (SELECT place FROM touched))
