-- One row: the latest time that the database's clock was believed to show, and the last correction accepted.
CREATE TABLE ebbkeep.clock (
  id integer PRIMARY KEY,
  believed_at timestamptz,
  accepted_at timestamptz,
  accepted_lead bigint NOT NULL DEFAULT 0
);
INSERT INTO ebbkeep.clock (id, believed_at) SELECT 1, max(finished_at) FROM ebbkeep.runs;

-- The tables whose time unit is known to be right: rows from the present bore it out, or someone confirmed it.
CREATE TABLE ebbkeep.confirmed_units (
  schema_name text NOT NULL,
  table_name text NOT NULL,
  time_column text NOT NULL,
  time_unit text NOT NULL,
  PRIMARY KEY (schema_name, table_name)
);
INSERT INTO ebbkeep.confirmed_units
SELECT schema_name, table_name, time_column, time_unit
FROM ebbkeep.retention JOIN ebbkeep.horizons USING (schema_name, table_name) WHERE time_unit IS NOT NULL;

-- For a policy that looks at more than a row's time: when a pass last left no expired row behind.
CREATE TABLE ebbkeep.passes (
  schema_name text NOT NULL,
  table_name text NOT NULL,
  policy text NOT NULL,
  clean_at timestamptz NOT NULL,
  full_pass_due timestamptz NOT NULL,
  PRIMARY KEY (schema_name, table_name)
);
