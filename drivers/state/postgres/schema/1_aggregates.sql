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
