SELECT current_setting('server_version_num') AS version,
       quote_ident(current_user) AS role,
       current_database() AS database,
       pg_is_in_recovery() OR current_setting('transaction_read_only')::boolean AS read_only,
       current_setting('TimeZone') AS zone,
       (SELECT max(extract(timezone FROM now() - m * interval '1 month')) > 0 FROM generate_series(0, 11) m) AS zone_ahead,
       (extract(epoch FROM clock_timestamp()) * 1000000)::bigint AS now,
       has_database_privilege(current_database(), 'CREATE')
         OR EXISTS (SELECT FROM pg_namespace WHERE nspname = 'ebbkeep' AND has_schema_privilege(oid, 'CREATE')) AS may_create,
       EXISTS (SELECT FROM pg_extension WHERE extname = 'citus') AS citus,
       e.extversion AS timescale_version,
       -- Listing the available extensions reads a folder, so it is left out where it can be.
       CASE WHEN e.oid IS NULL THEN EXISTS (SELECT FROM pg_available_extensions WHERE name = 'timescaledb') END
         AS timescale_available,
       current_setting('timescaledb.license', true) = 'apache' AS apache,
       -- A restore sets this on the database, which sessions that were already open never see.
       current_setting('timescaledb.restoring', true) = 'on'
         OR EXISTS (SELECT FROM pg_db_role_setting JOIN pg_database d ON d.oid = setdatabase
                    WHERE datname = current_database() AND setrole = 0
                      AND setconfig && '{timescaledb.restoring=on,timescaledb.restoring=true}') AS restoring,
       EXISTS (SELECT FROM pg_stat_activity
               WHERE datname = current_database() AND application_name = 'TimescaleDB Background Worker Scheduler')
         AS scheduler_running,
       (SELECT nspname FROM pg_namespace WHERE oid = e.extnamespace AND nspname <> ALL (current_schemas(true)))
         AS hidden_schema
FROM (SELECT) one
LEFT JOIN pg_extension e ON e.extname = 'timescaledb'
