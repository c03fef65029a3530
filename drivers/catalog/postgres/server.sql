SELECT current_setting('server_version_num'),
       quote_ident(current_user),
       current_database(),
       pg_is_in_recovery() OR current_setting('transaction_read_only')::boolean,
       current_setting('TimeZone'),
       (SELECT max(extract(timezone FROM now() - m * interval '1 month')) > 0 FROM generate_series(0, 11) m),
       (extract(epoch FROM clock_timestamp()) * 1000000)::bigint,
       has_database_privilege(current_database(), 'CREATE')
         OR EXISTS (SELECT FROM pg_namespace WHERE nspname = 'ebbkeep' AND has_schema_privilege(oid, 'CREATE')),
       e.extversion,
       -- Listing the available extensions reads a folder, so it is left out where it can be.
       CASE WHEN e.oid IS NULL THEN EXISTS (SELECT FROM pg_available_extensions WHERE name = 'timescaledb') END,
       current_setting('timescaledb.license', true) = 'apache',
       -- A restore sets this on the database, which sessions that were already open never see.
       current_setting('timescaledb.restoring', true) = 'on'
         OR EXISTS (SELECT FROM pg_db_role_setting JOIN pg_database d ON d.oid = setdatabase
                    WHERE datname = current_database() AND setrole = 0
                      AND setconfig && '{timescaledb.restoring=on,timescaledb.restoring=true}'),
       EXISTS (SELECT FROM pg_stat_activity
               WHERE datname = current_database() AND application_name = 'TimescaleDB Background Worker Scheduler'),
       (SELECT nspname FROM pg_namespace WHERE oid = e.extnamespace AND nspname <> ALL (current_schemas(true)))
FROM (SELECT) one
LEFT JOIN pg_extension e ON e.extname = 'timescaledb'
