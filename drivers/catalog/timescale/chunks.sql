-- The chunks of a hypertable, or of the one behind a continuous aggregate, oldest first.
-- The views are materialized apart, which makes this several times quicker to plan.
WITH aggregates AS MATERIALIZED (
  SELECT view_schema, view_name, materialization_hypertable_schema, materialization_hypertable_name
  FROM timescaledb_information.continuous_aggregates
), hypertable AS MATERIALIZED (
  SELECT p.oid, pn.nspname, p.relname
  FROM pg_class r
  JOIN pg_namespace rn ON rn.oid = r.relnamespace
  LEFT JOIN aggregates a ON r.relkind = 'v' AND a.view_schema = rn.nspname AND a.view_name = r.relname
  JOIN pg_namespace pn ON pn.nspname = coalesce(a.materialization_hypertable_schema, rn.nspname)
  JOIN pg_class p ON p.relnamespace = pn.oid AND p.relname = coalesce(a.materialization_hypertable_name, r.relname)
  WHERE r.oid = $1::oid
), described AS MATERIALIZED (
  SELECT chunk_schema, chunk_name, is_compressed, primary_dimension,
         range_start, range_end, range_start_integer, range_end_integer
  FROM timescaledb_information.chunks v
  WHERE v.hypertable_schema = (SELECT nspname FROM hypertable) AND v.hypertable_name = (SELECT relname FROM hypertable)
)
SELECT c.oid, h.oid AS parent_oid, n.nspname AS schema, c.relname AS name,
       h.nspname AS parent_schema, h.relname AS parent_name,
       CASE WHEN v.is_compressed THEN 'compressed' WHEN v.chunk_name IS NOT NULL AND m.amname = 'heap' THEN 'rows'
            ELSE 'unknown' END AS storage,
       v.primary_dimension AS key,
       coalesce(v.range_start_integer::text, (v.range_start AT TIME ZONE 'UTC')::text) AS lower,
       coalesce(v.range_end_integer::text, (v.range_end AT TIME ZONE 'UTC')::text) AS upper,
       coalesce(v.range_start_integer, greatest(extract(epoch FROM v.range_start) * 1e6, -9e18))::bigint AS lower_ticks,
       coalesce(v.range_end_integer, least(extract(epoch FROM v.range_end) * 1e6, 9e18))::bigint AS upper_ticks,
       false AS is_default
FROM hypertable h
JOIN pg_inherits i ON i.inhparent = h.oid
JOIN pg_class c ON c.oid = i.inhrelid
JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_am m ON m.oid = c.relam
LEFT JOIN described v ON (v.chunk_schema, v.chunk_name) = (n.nspname, c.relname)
ORDER BY upper_ticks, c.oid
