-- The session's state before a statement runs as the role $1, and whether the function for that, with the body $2, is
-- ready. Its owner's code could have changed it, but only from within this session.
SELECT EXISTS (SELECT FROM pg_proc
               WHERE proname = 'ebbkeep_as_owner' AND pronamespace = pg_my_temp_schema() AND prosrc = $2 AND prosecdef
                 AND proconfig IS NULL AND pg_get_userbyid(proowner) = $1::name
                 AND NOT EXISTS (SELECT FROM aclexplode(proacl) WHERE grantee <> proowner)) AS ready,
       (SELECT string_agg(format('pg_catalog.set_config(%L, %L, true)', name, setting), ', ')
        FROM (SELECT name, setting FROM pg_settings
              WHERE source = 'session' AND NOT starts_with(name, 'transaction_') OR name = 'transaction_timeout') s) AS settings,
       ARRAY(SELECT objid FROM pg_depend
             WHERE refclassid = 'pg_namespace'::regclass AND refobjid = pg_my_temp_schema()) AS temporaries
