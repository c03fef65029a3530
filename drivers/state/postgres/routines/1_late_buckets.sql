-- The aggregates over tables that the current role may insert into: the only ones that it may ask to have refreshed.
CREATE OR REPLACE VIEW ebbkeep.fed_aggregates AS
SELECT c.oid AS source, a.schema_name, a.table_name, a.time_zone,
       (WITH RECURSIVE levels (schema_name, table_name, late_seconds) AS (
          SELECT a.schema_name, a.table_name, a.late_seconds
          UNION
          SELECT above.schema_name, above.table_name, above.late_seconds
          FROM levels JOIN ebbkeep.aggregates above
            ON above.source_table = levels.table_name AND above.source_schema = levels.schema_name)
        SELECT min(late_seconds) FROM levels) AS late_seconds
FROM pg_catalog.pg_class c
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
JOIN ebbkeep.aggregates a ON a.source_table = c.relname::text COLLATE "default" AND a.source_schema = n.nspname
WHERE pg_catalog.has_any_column_privilege(c.oid, 'INSERT');

-- A trigger rather than row-level security, which would make pg_dump fail for ordinary roles.
CREATE OR REPLACE FUNCTION ebbkeep.check_late_bucket() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF NOT has_table_privilege(TG_RELID, 'INSERT') AND NOT EXISTS (
    SELECT FROM ebbkeep.fed_aggregates f WHERE f.schema_name = NEW.schema_name AND f.table_name = NEW.table_name)
  THEN
    RAISE insufficient_privilege USING MESSAGE = format('permission denied for aggregate %s', NEW.table_name);
  END IF;
  RETURN NEW;
END $$;
CREATE OR REPLACE TRIGGER check_source BEFORE INSERT ON ebbkeep.late_buckets
FOR EACH ROW EXECUTE FUNCTION ebbkeep.check_late_bucket();
GRANT SELECT ON ebbkeep.fed_aggregates TO PUBLIC;
GRANT INSERT (schema_name, table_name, oldest, newest) ON ebbkeep.late_buckets TO PUBLIC;

-- Notes, with the caller's rights, that this transaction wrote rows between two times. Rows younger than
-- late_seconds need no note, because the next scheduled refresh of every level covers them.
CREATE OR REPLACE FUNCTION ebbkeep.note_late(source regclass, oldest timestamptz, newest timestamptz) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  clock constant timestamptz := clock_timestamp();
  fed record;
  zone text;
  shift interval;
BEGIN
  FOR fed IN
    SELECT * FROM ebbkeep.fed_aggregates f
    WHERE f.source = note_late.source AND oldest < clock - f.late_seconds * interval '1 second'
      AND newest >= oldest AND newest >= '0002-01-01Z'
  LOOP
    zone := coalesce(fed.time_zone, 'UTC');
    -- A wall time that the clocks skip or repeat does not come back from an instant exactly.
    shift := CASE WHEN fed.time_zone IS NULL THEN interval '0' ELSE interval '1 hour' END;
    INSERT INTO ebbkeep.late_buckets (schema_name, table_name, oldest, newest)
    VALUES (fed.schema_name, fed.table_name,
            (greatest(oldest, '0002-01-01Z') AT TIME ZONE zone - shift) AT TIME ZONE 'UTC',
            (least(newest, clock) AT TIME ZONE zone + shift) AT TIME ZONE 'UTC');
  END LOOP;
END
$$;
GRANT EXECUTE ON FUNCTION ebbkeep.note_late(regclass, timestamptz, timestamptz) TO PUBLIC;
