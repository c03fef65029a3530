-- Hypertables and continuous aggregates on integer time whose clock function is in the schema ebbkeep.
-- The information views leave out that function's schema. An aggregate's copy goes beside its view.
SELECT format('%I.%I', h.schema_name, h.table_name) AS hypertable,
       format('%I.%I', coalesce(a.view_schema, h.schema_name), p.proname) AS copy,
       quote_ident(pg_get_userbyid(c.relowner)) AS owner,
       pg_get_function_result(p.oid) AS result, pg_get_function_sqlbody(p.oid) AS body,
       pg_get_function_sqlbody(to_regprocedure(format('%I.%I()', coalesce(a.view_schema, h.schema_name), p.proname))) AS existing_body,
       to_regprocedure(format('%I.%I()', coalesce(a.view_schema, h.schema_name), p.proname)) IS NOT NULL AS taken
FROM _timescaledb_catalog.dimension d
JOIN _timescaledb_catalog.hypertable h ON h.id = d.hypertable_id
JOIN pg_class c ON c.oid = format('%I.%I', h.schema_name, h.table_name)::regclass
JOIN pg_proc p ON p.pronamespace = 'ebbkeep'::regnamespace AND p.proname = d.integer_now_func
LEFT JOIN timescaledb_information.continuous_aggregates a
  ON (a.materialization_hypertable_schema, a.materialization_hypertable_name) = (h.schema_name, h.table_name)
WHERE d.integer_now_func_schema = 'ebbkeep'
ORDER BY h.id
