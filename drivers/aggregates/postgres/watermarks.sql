-- The watermark of each real-time continuous aggregate: microseconds since 1970, or a value of an integer time column.
-- The call in the view's query is the only public record of the aggregate's id.
SELECT view_schema, view_name,
       _timescaledb_functions.cagg_watermark(substring(pg_get_viewdef(c.oid) FROM 'cagg_watermark\((\d+)\)')::integer) AS watermark
FROM timescaledb_information.continuous_aggregates
JOIN pg_namespace n ON n.nspname = view_schema
JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = view_name
WHERE NOT materialized_only AND has_table_privilege(c.oid, 'SELECT')
