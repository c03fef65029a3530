SELECT current_setting('server_version_num') AS version,
       quote_ident(current_user) AS role,
       current_database() AS database,
       pg_is_in_recovery() OR current_setting('transaction_read_only')::boolean AS read_only,
       current_setting('TimeZone') AS zone,
       (extract(epoch FROM clock_timestamp()) * 1000000)::bigint AS now,
       has_database_privilege(current_database(), 'CREATE')
         OR EXISTS (SELECT FROM pg_namespace WHERE nspname = 'ebbkeep' AND has_schema_privilege(oid, 'CREATE')) AS may_create,
       EXISTS (SELECT FROM pg_proc WHERE oid >= 16384 AND NOT prosecdef
                 AND NOT pg_has_role(proowner, session_user, 'MEMBER')
                 AND pronamespace::regnamespace::text <> 'ebbkeep') AS has_lesser_functions,
       EXISTS (SELECT FROM pg_extension WHERE extname = 'citus') AS citus,
       (SELECT extversion FROM pg_extension WHERE extname = 'timescaledb') AS timescale_version
