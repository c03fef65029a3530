-- The table $2, in the schema $1 or else on the search path, and what this role lacks to use it as the queue.
SELECT format('%I.%I', nspname, relname) AS name,
       pg_has_role(relowner, 'USAGE')
         OR relowner = (SELECT datdba FROM pg_database WHERE datname = current_database()) AS trusted,
       CASE WHEN NOT (has_schema_privilege(n.oid, 'USAGE')
                      AND (SELECT bool_and(has_table_privilege(c.oid, wanted))
                           FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) wanted)
                      AND coalesce(has_sequence_privilege(ids.oid, 'USAGE'), true))
            THEN format('GRANT USAGE ON SCHEMA %1$I TO %3$I; GRANT SELECT, INSERT, UPDATE, DELETE ON %1$I.%2$I TO %3$I',
                        nspname, relname, current_user)
                 || coalesce('; GRANT USAGE ON ' || ids.oid::regclass || ' TO ' || quote_ident(current_user), '') END
         AS missing_grant
FROM pg_class c
JOIN pg_namespace n ON n.oid = relnamespace
LEFT JOIN LATERAL (
  SELECT s.oid FROM pg_depend d JOIN pg_class s ON s.oid = d.objid AND s.relkind = 'S'
  WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = c.oid AND d.classid = d.refclassid AND d.deptype = 'a'
  LIMIT 1) ids ON true
WHERE relname = $2 AND CASE WHEN $1 = '' THEN pg_table_is_visible(c.oid) ELSE nspname = $1 END
