-- pg_dump refuses a table with row-level security, unless its owner or a superuser runs it.
DROP POLICY IF EXISTS own_sources ON ebbkeep.late_buckets;
ALTER TABLE ebbkeep.late_buckets DISABLE ROW LEVEL SECURITY;

-- Replication tools ask for a key on every table.
ALTER TABLE ebbkeep.format ADD PRIMARY KEY (version);
