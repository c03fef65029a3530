-- A connection made during a TimescaleDB restore has the extension switched off for life.
SELECT current_setting('timescaledb.restoring', true) IS DISTINCT FROM 'on'
