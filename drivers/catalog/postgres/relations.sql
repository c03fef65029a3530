-- $1 and $2: JSON arrays of schemas and names. An empty schema means the search path.
SELECT w.place - 1 AS place, c.oid, n.nspname, c.relkind, greatest(c.reltuples, 0)::bigint AS estimated_rows,
       EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid) AS has_children,
       c.relrowsecurity AS row_security,
       pg_get_userbyid(c.relowner) AS owner,
       has_schema_privilege(n.oid, 'USAGE') AS may_use_schema,
       has_table_privilege(c.oid, 'SELECT') AS may_select,
       has_table_privilege(c.oid, 'INSERT') AS may_insert,
       has_table_privilege(c.oid, 'UPDATE') AS may_update,
       has_table_privilege(c.oid, 'DELETE') AS may_delete,
       pg_has_role(c.relowner, 'USAGE') AS owns,
       c.oid IN (SELECT confrelid FROM pg_constraint WHERE contype = 'f') AS referenced,
       c.relpersistence = 'u' OR (c.relkind = 'p' AND c.oid IN (
         SELECT pg_partition_ancestors(oid) FROM pg_class WHERE relispartition AND relpersistence = 'u')) AS unlogged,
       EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid) AS has_parent,
       (SELECT rolcanlogin FROM pg_roles WHERE oid = c.relowner) AS owner_logs_in,
       (SELECT coalesce(json_agg(DISTINCT oprname), '[]') FROM pg_operator o JOIN pg_proc p ON p.oid = o.oprcode
        WHERE o.oid >= 16384 AND provolatile <> 'i' AND probin IS NULL) AS reading_operators
FROM ROWS FROM (jsonb_array_elements_text($1::jsonb), jsonb_array_elements_text($2::jsonb))
       WITH ORDINALITY AS w (schema, name, place)
JOIN pg_class c ON c.relname = w.name::name AND length(c.relname) = length(w.name)
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE CASE WHEN w.schema <> '' THEN n.nspname = w.schema ELSE pg_table_is_visible(c.oid) END
  -- In ebbkeep's schema, a bare name finds only an aggregate.
  AND (w.schema <> '' OR n.nspname <> 'ebbkeep' OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attnum = 1
                                                           AND attname = 'bucket'))
