CREATE TABLE ebbkeep.format (version integer NOT NULL);

-- The declaration last applied to each table, apart from what expires.
CREATE TABLE ebbkeep.tables (
  schema_name text NOT NULL,
  table_name text NOT NULL,
  name text NOT NULL,
  time_column text NOT NULL,
  time_unit text,
  time_zone text,
  deferred_writes boolean NOT NULL,
  conflict jsonb NOT NULL,
  conflict_update jsonb,
  owns_compression_job boolean NOT NULL DEFAULT false,
  owns_retention_job boolean NOT NULL DEFAULT false,
  converting boolean NOT NULL DEFAULT false,
  author text NOT NULL,
  origin text NOT NULL,
  former_authors jsonb NOT NULL,
  applied_at timestamptz NOT NULL,
  PRIMARY KEY (schema_name, table_name)
);
CREATE INDEX ON ebbkeep.tables (name);

-- The policy in force. Every deleting transaction holds a share lock on its table's row.
CREATE TABLE ebbkeep.retention (
  schema_name text NOT NULL,
  table_name text NOT NULL,
  time_column text NOT NULL,
  time_unit text,
  time_zone text,
  retention text,
  keep_where text,
  archive_to text,
  PRIMARY KEY (schema_name, table_name)
);

-- The latest cutoff ever applied to a table: before it, raw rows may be missing.
CREATE TABLE ebbkeep.horizons (
  schema_name text NOT NULL,
  table_name text NOT NULL,
  horizon timestamptz NOT NULL,
  PRIMARY KEY (schema_name, table_name)
);

-- How each task last ended, by declared name.
CREATE TABLE ebbkeep.runs (
  name text NOT NULL,
  task text NOT NULL,
  finished_at timestamptz NOT NULL,
  succeeded boolean NOT NULL,
  summary text NOT NULL,
  PRIMARY KEY (name, task)
);
