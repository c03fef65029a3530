-- $1: relation oids.
SELECT i.indrelid AS oid, c.relname,
       (SELECT json_agg(coalesce(a.attname, '') ORDER BY k.place)
        FROM unnest(i.indkey) WITH ORDINALITY AS k (attnum, place)
        LEFT JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = k.attnum
        WHERE k.place <= i.indnkeyatts) AS columns,
       i.indisprimary, i.indisunique, i.indisexclusion,
       EXISTS (SELECT FROM pg_constraint
               WHERE conrelid = i.indrelid AND conindid = i.indexrelid AND contype IN ('p', 'u', 'x')) AS backs_constraint,
       m.amname = 'btree' AND i.indisvalid AND i.indpred IS NULL AS ordered,
       i.indisvalid AND i.indpred IS NULL AND i.indimmediate AS arbiter,
       EXISTS (SELECT FROM pg_collation WHERE oid = ANY (i.indcollation) AND NOT collisdeterministic) AS loose
FROM pg_index i
JOIN pg_class c ON c.oid = i.indexrelid
JOIN pg_am m ON m.oid = c.relam
WHERE i.indrelid = ANY ($1::oid[])
ORDER BY i.indrelid, i.indnkeyatts, c.relname
