-- A hypertable, or the one behind a continuous aggregate, and its chunks with their ranges of times.
SELECT DISTINCT i.inhparent, 0::oid, 0, NULL::{type}, NULL::{type}, false
FROM show_chunks($1::oid::regclass) s (chunk)
JOIN pg_inherits i ON i.inhrelid = s.chunk
UNION ALL
SELECT c.oid, i.inhparent, 1,
       CASE WHEN v.primary_dimension = $2 THEN {lower}::{type} END,
       CASE WHEN v.primary_dimension = $2 THEN {upper}::{type} END,
       v.is_compressed
FROM show_chunks($1::oid::regclass) s (chunk)
JOIN pg_inherits i ON i.inhrelid = s.chunk
JOIN pg_class c ON c.oid = s.chunk
JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN timescaledb_information.chunks v ON v.chunk_schema = n.nspname AND v.chunk_name = c.relname
