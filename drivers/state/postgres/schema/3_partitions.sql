-- Foreign keys onto a partitioned table that were added again as NOT VALID, and were valid before.
CREATE TABLE ebbkeep.unvalidated_keys (
  schema_name text NOT NULL,
  table_name text NOT NULL,
  referring_table text NOT NULL,
  key_name text NOT NULL,
  PRIMARY KEY (referring_table, key_name)
);

-- The keys about partitions that were last applied, for `import`.
CREATE TABLE ebbkeep.partitioning (
  schema_name text NOT NULL,
  table_name text NOT NULL,
  partition_interval text NOT NULL,
  partition_by text,
  partitions_ahead integer NOT NULL,
  PRIMARY KEY (schema_name, table_name)
);
