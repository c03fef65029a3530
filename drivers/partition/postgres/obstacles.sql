-- (fact, remedy) for each thing that stops ebbkeep from adding partitions to table $1.
WITH target AS (
  SELECT * FROM pg_class WHERE oid = $1
), publications AS (
  SELECT DISTINCT p.pubname, p.pubviaroot
  FROM pg_publication p JOIN pg_publication_tables m USING (pubname)
  JOIN pg_namespace n ON n.nspname = m.schemaname
  JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = m.tablename
  WHERE c.oid = $1 OR c.oid IN (SELECT inhrelid FROM pg_inherits WHERE inhparent = $1)
)
SELECT format('publication %I sends each partition under its own name, which its subscribers do not have', pubname) AS fact,
       format('ALTER PUBLICATION %I SET (publish_via_partition_root = true)', pubname) AS remedy
FROM publications WHERE NOT pubviaroot
UNION
SELECT format('%s may not create tables in schema %s', role::regrole, relnamespace::regnamespace),
       format('GRANT CREATE ON SCHEMA %s TO %s', relnamespace::regnamespace, role::regrole)
FROM target, LATERAL (SELECT relowner UNION SELECT oid FROM pg_roles WHERE rolname = current_user) roles (role)
WHERE NOT has_schema_privilege(role, relnamespace, 'CREATE')
UNION
SELECT format('%I cannot give new partitions to %s', current_user, relowner::regrole),
       format('GRANT %s TO %I WITH SET TRUE', relowner::regrole, current_user)
FROM target WHERE NOT pg_has_role(relowner, CASE WHEN current_setting('server_version_num')::int < 160000 THEN 'MEMBER' ELSE 'SET' END)
UNION
SELECT format('it is a part of %s', inhparent::regclass), 'remove partition_interval' FROM pg_inherits WHERE inhrelid = $1
UNION
SELECT format('partition %s is being detached', inhrelid::regclass),
       format('if that was interrupted: ALTER TABLE %s DETACH PARTITION %s FINALIZE', inhparent::regclass, inhrelid::regclass)
FROM pg_inherits WHERE inhparent = $1 AND inhdetachpending
UNION
-- A table that took such a partition's name would silently get none of its changes.
SELECT 'a subscription writes to its partitions by their own names',
       'set publish_via_partition_root on the publication and refresh the subscription, or remove partition_interval'
WHERE EXISTS (SELECT FROM pg_subscription_rel JOIN pg_partition_tree($1) ON relid = srrelid WHERE level > 0)
ORDER BY 1
