-- The ordinary tables that hold the rows of table {table}, as JSON.
WITH RECURSIVE tree (id) AS (
  SELECT {table}::oid UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = id
)
SELECT coalesce(pg_catalog.json_agg(heap ORDER BY heap.oid), '[]')
FROM (SELECT c.oid::bigint, nspname AS schema, relname AS name, pg_catalog.pg_total_relation_size(c.oid) AS bytes,
             pg_catalog.pg_relation_size(c.oid) / current_setting('block_size')::integer AS pages
      FROM tree JOIN pg_class c ON c.oid = id JOIN pg_namespace n ON n.oid = relnamespace
      WHERE relkind = 'r' AND {condition}) heap
