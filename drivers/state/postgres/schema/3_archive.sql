-- Files that are staged in an archive and not yet published. `removed` lists the ranges of a file's rows that have left
-- the table, and commits with their removal.
CREATE TABLE ebbkeep.staged_files (
  id text PRIMARY KEY,
  schema_name text NOT NULL,
  table_name text NOT NULL,
  bucket text,
  folder text NOT NULL,
  manifest text NOT NULL,
  -- Where the database was when the file was staged.
  address text NOT NULL,
  removed text NOT NULL,
  -- No more rows may be removed.
  sealed boolean NOT NULL,
  -- The server's id for the connection that works on it.
  connection_id bigint,
  touched_at timestamptz NOT NULL
);

-- How many of an archived file's rows `restore` has put into a table.
CREATE TABLE ebbkeep.restored_files (
  schema_name text NOT NULL,
  table_name text NOT NULL,
  id text NOT NULL,
  restored_rows bigint NOT NULL,
  -- Some values of the last of them, by which the table is recognised.
  sample text NOT NULL,
  restored_at timestamptz NOT NULL,
  PRIMARY KEY (schema_name, table_name, id)
);
