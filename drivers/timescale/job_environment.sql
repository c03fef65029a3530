-- What the retention job of each relation in $1 (a JSON array of oids) depends on. Locks none of them.
WITH relations AS (
  SELECT c.oid, c.relowner, n.nspname, c.relname,
         coalesce(a.materialization_hypertable_schema, n.nspname) AS hypertable_schema,
         coalesce(a.materialization_hypertable_name, c.relname) AS hypertable_name
  FROM pg_class c
  JOIN pg_namespace n ON n.oid = c.relnamespace
  LEFT JOIN timescaledb_information.continuous_aggregates a ON (a.view_schema, a.view_name) = (n.nspname, c.relname)
  WHERE c.oid IN (SELECT jsonb_array_elements_text($1::jsonb)::oid)
)
SELECT r.oid,
       -- A job logs in as its own owner, who is not the table's after ALTER TABLE ... OWNER. The server's own zone is
       -- hidden when a setting of this session's role overrides it.
       coalesce((SELECT substr(setting, strpos(setting, '=') + 1)
                 FROM pg_db_role_setting s, unnest(s.setconfig) AS setting
                 WHERE s.setrole IN (0, coalesce(j.owner, r.relowner))
                   AND s.setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
                   AND lower(split_part(setting, '=', 1)) = 'timezone'
                 ORDER BY s.setrole = 0, s.setdatabase = 0 LIMIT 1),
                (SELECT reset_val FROM pg_settings WHERE name = 'TimeZone'
                   AND source IN ('default', 'environment variable', 'configuration file', 'command line'))) AS zone,
       d.partitioning_func IS NOT NULL AS partitioning_function,
       EXISTS (SELECT FROM pg_inherits i JOIN pg_class k ON k.oid = i.inhrelid
               WHERE i.inhparent = r.oid AND k.relkind = 'f') AS tiered,
       -- A body that has only these words can read no table and call nothing else.
       d.integer_now_func_schema IS DISTINCT FROM 'ebbkeep' AND EXISTS (
         SELECT FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace,
                regexp_matches(lower(coalesce(pg_get_function_sqlbody(p.oid), p.prosrc)), '[a-z_][a-z0-9_]*|[+]', 'g') AS word
         WHERE (n.nspname, p.proname, p.pronargs) = (d.integer_now_func_schema, d.integer_now_func, 0)
           AND word[1] <> ALL ('{select,return,begin,atomic,end,cast,as,extract,date_part,epoch,from,now,pg_catalog,
                                 current_timestamp,clock_timestamp,statement_timestamp,transaction_timestamp,floor,round,
                                 trunc,bigint,integer,int,int4,int8,numeric,double,precision,float8,text}')
       ) AS clock_reads_more,
       CASE WHEN j.created_before IS NOT NULL THEN (
         SELECT (extract(epoch FROM max(k.range_end - k.chunk_creation_time)) * 1000000)::bigint
         FROM timescaledb_information.chunks k
         WHERE (k.hypertable_schema, k.hypertable_name) = (r.hypertable_schema, r.hypertable_name)
           AND isfinite(k.range_end)) END AS chunk_lead
FROM relations r
LEFT JOIN LATERAL (
  SELECT d.* FROM _timescaledb_catalog.hypertable h JOIN _timescaledb_catalog.dimension d ON d.hypertable_id = h.id
  WHERE (h.schema_name, h.table_name) = (r.hypertable_schema, r.hypertable_name) ORDER BY d.id LIMIT 1) d ON true
LEFT JOIN LATERAL (
  SELECT j.owner::oid, (j.config ->> 'drop_created_before')::interval AS created_before
  FROM timescaledb_information.jobs j
  WHERE j.proc_name = 'policy_retention'
    AND (j.hypertable_schema, j.hypertable_name) IN ((r.nspname, r.relname), (r.hypertable_schema, r.hypertable_name))
  LIMIT 1) j ON true
