-- $1 and $2: JSON arrays of schemas and names. An empty schema means the search path.
SELECT w.place - 1, c.oid, n.nspname, c.relkind, greatest(c.reltuples, 0)::bigint,
       EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid),
       c.relrowsecurity,
       pg_get_userbyid(c.relowner),
       has_schema_privilege(n.oid, 'USAGE'),
       has_table_privilege(c.oid, 'SELECT'),
       has_table_privilege(c.oid, 'INSERT'),
       has_table_privilege(c.oid, 'UPDATE'),
       has_table_privilege(c.oid, 'DELETE'),
       pg_has_role(c.relowner, 'USAGE'),
       c.oid IN (SELECT confrelid FROM pg_constraint WHERE contype = 'f'),
       c.relpersistence = 'u',
       EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid),
       (SELECT rolcanlogin FROM pg_roles WHERE oid = c.relowner)
FROM ROWS FROM (jsonb_array_elements_text($1::jsonb), jsonb_array_elements_text($2::jsonb))
       WITH ORDINALITY AS w (schema, name, place)
JOIN pg_class c ON c.relname = w.name::name AND length(c.relname) = length(w.name)
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE CASE WHEN w.schema = '' THEN pg_table_is_visible(c.oid) ELSE n.nspname = w.schema END
  -- In ebbkeep's schema, a bare name finds only an aggregate.
  AND (w.schema <> '' OR n.nspname <> 'ebbkeep' OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attnum = 1
                                                           AND attname = 'bucket'))
