WITH stats AS (
  SELECT * FROM pg_stats WHERE schemaname = {schema} AND tablename = {table} AND inherited = {inherited}
), size AS (
  SELECT {rows}::float8 AS rows
), chunks AS (
  SELECT greatest(1, extract(epoch FROM max({instant}) - min({instant})) / {seconds}) AS chunks
  FROM stats, unnest(histogram_bounds::text::{type}[]) AS bound
  WHERE attname = {time}
), segments AS (
  SELECT exp(sum(ln(CASE WHEN n_distinct < 0 THEN -n_distinct * rows ELSE n_distinct END))) AS segments
  FROM stats, size
  WHERE {columns}::jsonb ? attname AND n_distinct <> 0 AND rows >= 1000
)
SELECT greatest(1, rows / chunks / segments) FROM size, chunks, segments WHERE segments IS NOT NULL
