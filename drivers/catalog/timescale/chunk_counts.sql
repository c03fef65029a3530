-- Counts the chunks of many hypertables. $1 is a JSON array of schemas and $2 of names. $3 and $4 hold, for each, the
-- end before which a chunk should be compressed and the end before which that is overdue: in the column's own unit on
-- integer time, else in microseconds since 1970. Status bit 1 is compressed, and 8 partial.
SELECT w.place - 1, count(*), count(*) FILTER (WHERE c.is_compressed),
       count(*) FILTER (WHERE CASE WHEN c.ending <= nullif(w.due, '')::numeric THEN c.status & 9 <> 1 END),
       count(*) FILTER (WHERE CASE WHEN c.ending <= nullif(w.overdue, '')::numeric THEN c.status & 9 <> 1 END)
FROM ROWS FROM (jsonb_array_elements_text($1::jsonb), jsonb_array_elements_text($2::jsonb),
                jsonb_array_elements_text($3::jsonb), jsonb_array_elements_text($4::jsonb))
       WITH ORDINALITY AS w (schema, name, due, overdue, place)
JOIN (SELECT hypertable_schema, hypertable_name, is_compressed,
             coalesce(range_end_integer, extract(epoch FROM range_end) * 1000000) AS ending,
             CASE WHEN is_compressed
                  THEN _timescaledb_functions.chunk_status(to_regclass(format('%I.%I', chunk_schema, chunk_name)))
                  ELSE 0 END AS status
      FROM timescaledb_information.chunks) c
  ON c.hypertable_schema::text = w.schema COLLATE "C" AND c.hypertable_name::text = w.name COLLATE "C"
GROUP BY 1
