SELECT current_setting('timescaledb.license', true) = 'apache' AS apache,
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
FROM pg_extension e WHERE extname = 'timescaledb'
