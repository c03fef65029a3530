-- Each aggregate that ebbkeep has made or refreshed. Times that place buckets are on the source column's own clock:
-- a zoneless column's wall time is stored as if it were UTC.
CREATE TABLE ebbkeep.aggregates (
  schema_name text NOT NULL,
  table_name text NOT NULL,
  name text NOT NULL,
  source_schema text,
  source_table text,
  time_column text,
  time_unit text,
  time_zone text,
  -- The definition, when ebbkeep made it.
  source text,
  bucket text,
  group_by jsonb,
  column_names jsonb,
  expressions jsonb,
  start_offset text,
  end_offset text,
  schedule_interval text,
  author text,
  origin text,
  former_authors jsonb,
  applied_at timestamptz,
  -- How far it has got.
  whole_from timestamptz,
  open_from timestamptz,
  refreshed_to timestamptz,
  filled boolean NOT NULL DEFAULT false,
  late_seconds bigint NOT NULL DEFAULT 0,
  last_refresh timestamptz,
  retry_at timestamptz,
  PRIMARY KEY (schema_name, table_name)
);
CREATE INDEX ON ebbkeep.aggregates (source_table, source_schema);

-- Stretches of time whose buckets an aggregate has yet to recompute. Writers only append, so they never wait.
CREATE TABLE ebbkeep.late_buckets (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  schema_name text NOT NULL,
  table_name text NOT NULL,
  oldest timestamptz NOT NULL,
  newest timestamptz NOT NULL,
  CHECK ('0001-01-01Z' <= oldest AND oldest <= newest AND newest < '9999-01-01Z')
);
CREATE INDEX ON ebbkeep.late_buckets (schema_name, table_name, oldest);

-- The aggregates over tables that the current role may insert into: the only ones that it may ask to have refreshed.
CREATE VIEW ebbkeep.fed_aggregates AS
SELECT c.oid AS source, a.schema_name, a.table_name, a.time_zone, a.late_seconds
FROM pg_catalog.pg_class c
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
JOIN ebbkeep.aggregates a ON a.source_table = c.relname::text COLLATE "default" AND a.source_schema = n.nspname
WHERE pg_catalog.has_any_column_privilege(c.oid, 'INSERT');

ALTER TABLE ebbkeep.late_buckets ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_sources ON ebbkeep.late_buckets FOR INSERT WITH CHECK (
  EXISTS (SELECT FROM ebbkeep.fed_aggregates f
          WHERE f.schema_name = late_buckets.schema_name AND f.table_name = late_buckets.table_name));
GRANT SELECT ON ebbkeep.fed_aggregates TO PUBLIC;
GRANT INSERT (schema_name, table_name, oldest, newest) ON ebbkeep.late_buckets TO PUBLIC;

-- Notes, with the caller's rights, that this transaction wrote rows between two times. Rows younger than
-- late_seconds need no note, because the next scheduled refresh covers them.
CREATE FUNCTION ebbkeep.note_late(source regclass, oldest timestamptz, newest timestamptz) RETURNS void
LANGUAGE plpgsql STRICT AS $$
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
