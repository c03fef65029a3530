-- The foreign keys to and from table $1. Run with search_path = pg_catalog, so that all names have their schemas.
SELECT k.confrelid = $1 AS incoming, k.conname AS name, k.conrelid::regclass AS referring_table, k.convalidated AS validated,
       other.oid::regclass AS other_table,
       other.oid <> $1 AND has_table_privilege(other.oid, 'UPDATE, DELETE, TRUNCATE') AS lockable,
       format('ALTER TABLE %s ADD CONSTRAINT %I %s %s', k.conrelid::regclass, k.conname, pg_get_constraintdef(k.oid),
              CASE WHEN k.convalidated THEN 'NOT VALID' END) AS add_again,
       format('COMMENT ON CONSTRAINT %I ON %s IS ', k.conname, k.conrelid::regclass)
         || quote_literal(obj_description(k.oid, 'pg_constraint')) AS comment_again,
       CASE WHEN NOT pg_has_role(other.relowner, 'USAGE')
            THEN format('GRANT %s TO %I', other.relowner::regrole, current_user) END AS missing_grant,
       (SELECT min(tgrelid)::regclass FROM pg_trigger JOIN pg_constraint c ON c.oid = tgconstraint
        WHERE k.oid IN (c.oid, c.conparentid) AND tgenabled <> 'O') AS disabled_on,
       -- Before PostgreSQL 18, a partitioned table's own key is checked at once, under the lock.
       (other.relkind = 'p' OR other.oid = $1) AND current_setting('server_version_num')::int < 180000 AS checked_at_once
FROM pg_constraint k
JOIN pg_class other ON other.oid = CASE WHEN k.confrelid = $1 THEN k.conrelid ELSE k.confrelid END
WHERE k.contype = 'f' AND k.conparentid = 0 AND $1::oid IN (k.conrelid, k.confrelid)
ORDER BY k.oid
