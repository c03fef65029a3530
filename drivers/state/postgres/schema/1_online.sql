-- Online conversions under way, and finished ones whose old table is still kept.
CREATE TABLE ebbkeep.conversions (
  schema_name text NOT NULL,
  table_name text NOT NULL,
  workspace text,              -- The schema that holds the copy and the log; NULL once it is dropped.
  source oid NOT NULL,
  filenode oid NOT NULL,       -- Changes when the table is truncated or rewritten.
  fingerprint text NOT NULL,   -- Of the table's definition and of the trigger that captures its changes.
  runner text NOT NULL,        -- The latest command to take the work up; any other stops.
  old_table text,              -- Set by the swap.
  validations jsonb NOT NULL DEFAULT '[]',  -- Foreign keys that the swap added unvalidated.
  PRIMARY KEY (schema_name, table_name)
);
