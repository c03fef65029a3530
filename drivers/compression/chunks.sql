-- The chunks of hypertable $1.$2, oldest first: name, size now, size without compression, and whether it is
-- compressed. A partial chunk's newer rows lie beside the compressed ones.
WITH hypertable AS (SELECT format('%I.%I', $1::text, $2::text)::regclass AS id)
SELECT format('%I.%I', chunk_schema, chunk_name) AS name, total_bytes AS bytes,
       total_bytes + coalesce(before_compression_total_bytes - after_compression_total_bytes, 0) AS uncompressed_bytes,
       is_compressed
FROM timescaledb_information.chunks
JOIN chunks_detailed_size((TABLE hypertable)) USING (chunk_schema, chunk_name)
LEFT JOIN chunk_compression_stats((TABLE hypertable)) USING (chunk_schema, chunk_name)
WHERE hypertable_schema = $1 AND hypertable_name = $2
ORDER BY range_start, range_start_integer, chunk_name
