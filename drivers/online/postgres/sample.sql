-- The shape of one heap, as JSON. It reads one page at a scattered place in each of {strata} equal stretches, since rows
-- that expire usually lie together. pg_column_size does not fetch a value that is stored out of line.
WITH sample AS (
  SELECT found.*
  FROM pg_catalog.generate_series(0, {strata} - 1) stratum,
       LATERAL (SELECT (stratum::bigint * {pages} / {strata})
                       + (pg_catalog.hashint4(stratum) & 1073741823) % greatest({pages} / {strata}, 1)) chosen (ebbkeep_page),
       LATERAL (SELECT ({expired}) IS NOT TRUE, ARRAY[{widths}],
                       CASE WHEN {width_sum} < 2000 THEN pg_catalog.pg_column_size(ROW({columns})) END
                FROM ONLY {heap} AS {alias}
                WHERE ctid >= pg_catalog.format('(%s,0)', ebbkeep_page)::tid
                  AND ctid < pg_catalog.format('(%s,0)', ebbkeep_page + 1)::tid OFFSET 0) found (stays, widths, inline)
), widths AS (
  SELECT name, avg(width) AS width
  FROM (SELECT widths FROM sample WHERE stays LIMIT 2000) some_rows,
       ROWS FROM (unnest(widths), unnest({names}::name[])) pair (width, name)
  GROUP BY name
), options AS (
  SELECT c.oid, (SELECT option_value::integer / 100.0 FROM pg_catalog.pg_options_to_table(reloptions)
                 WHERE option_name = 'fillfactor') AS fill, relam, reltuples
  FROM pg_class c WHERE c.oid = {oid} OR c.oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = {oid})
), indexes AS (
  -- Access method 403 is the B-tree. A negative n_distinct is a share of the rows.
  SELECT pg_catalog.pg_relation_size(indexrelid) AS bytes, fill,
         CASE WHEN relam = 403 AND indpred IS NULL AND indexprs IS NULL THEN sum(width) END AS key_width,
         CASE WHEN NOT indisunique AND count(n_distinct) = indnkeyatts
              THEN sum(ln(greatest(n_distinct, -n_distinct * (SELECT reltuples FROM options WHERE oid = {oid}), 1)::float8))
         END AS log_distinct
  FROM pg_index JOIN options ON options.oid = indexrelid
  LEFT JOIN pg_attribute a ON attrelid = indrelid AND attnum = ANY (indkey)
  LEFT JOIN widths ON widths.name = a.attname
  LEFT JOIN pg_stats s ON (schemaname, tablename, s.attname) = ({schema}, {name}, a.attname) AND NOT inherited
  WHERE indrelid = {oid} GROUP BY indexrelid, fill, relam, indpred IS NULL, indexprs IS NULL, indisunique, indnkeyatts
)
SELECT pg_catalog.to_json(shape)
FROM (SELECT count(*) AS rows, count(*) FILTER (WHERE stays) AS staying_rows,
             avg(coalesce((inline + 7) / 8 * 8, 128)) FILTER (WHERE stays) AS row_width,
             avg(CASE WHEN inline IS NULL THEN (SELECT sum(width) FROM unnest(widths) width) ELSE 0 END)
               FILTER (WHERE stays) AS toast_width,
             (SELECT fill FROM options WHERE oid = {oid}), pg_catalog.pg_table_size({oid}::oid) AS table_bytes,
             (SELECT coalesce(pg_catalog.json_agg(indexes), '[]') FROM indexes) AS indexes
      FROM sample) shape
