-- What to say to a role that may not read ebbkeep's own tables. Joining a superuser's role would make it one.
SELECT format('schema ebbkeep: it belongs to the role %I; connect as that role, or ', rolname)
       || CASE WHEN rolsuper THEN format('as that role run: SELECT ebbkeep.hand_over(%L)', current_user)
               ELSE format('run: GRANT %I TO %I', rolname, current_user) END
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_roles r ON r.oid = relowner
WHERE nspname = 'ebbkeep' AND relname = 'format'
