-- For each wanted hypertable or continuous aggregate with a chunk that ends by its bound: how long before the bound the
-- first such chunk ends, and where the last does. Times are in microseconds since 1970, or in the column's own unit.
WITH ends AS MATERIALIZED (
  SELECT coalesce(a.view_schema, c.hypertable_schema) AS schema_name,
         coalesce(a.view_name, c.hypertable_name) AS table_name,
         coalesce(c.range_end_integer, extract(epoch FROM c.range_end) * 1000000) AS ends_at
  FROM timescaledb_information.chunks c
  LEFT JOIN timescaledb_information.continuous_aggregates a
    ON a.materialization_hypertable_schema = c.hypertable_schema AND a.materialization_hypertable_name = c.hypertable_name
)
SELECT wanted.n, min(wanted.bound) - min(ends_at), max(ends_at)::bigint
FROM (VALUES {wanted}) wanted (n, schema_name, table_name, bound)
JOIN ends USING (schema_name, table_name)
WHERE ends_at <= wanted.bound
GROUP BY wanted.n
