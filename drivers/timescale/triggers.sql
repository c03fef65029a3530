-- For each user trigger of the relations in $1 (a JSON array of oids): how to drop it, and how to put it back.
SELECT t.tgrelid,
       format('DROP TRIGGER %I ON %s', t.tgname, r.name),
       to_json(array_remove(ARRAY[
         pg_get_triggerdef(t.oid),
         'ALTER TABLE ' || r.name
           || CASE t.tgenabled WHEN 'D' THEN ' DISABLE' WHEN 'R' THEN ' ENABLE REPLICA' WHEN 'A' THEN ' ENABLE ALWAYS' END
           || ' TRIGGER ' || quote_ident(t.tgname),
         format('COMMENT ON TRIGGER %I ON %s IS ', t.tgname, r.name) || quote_literal(obj_description(t.oid, 'pg_trigger'))
       ], NULL))
FROM pg_trigger t
JOIN pg_class c ON c.oid = t.tgrelid
CROSS JOIN LATERAL (SELECT format('%s.%I', c.relnamespace::regnamespace, c.relname) AS name) r
WHERE t.tgrelid IN (SELECT jsonb_array_elements_text($1::jsonb)::oid) AND NOT t.tgisinternal
ORDER BY t.tgname
