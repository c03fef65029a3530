-- The old tables that online conversions have kept, by the declared name of the converted table. The size comes from
-- statistics, so that no table is locked.
SELECT t.name, v.old_table,
       (SELECT sum(greatest(part.relpages, 0)) FROM pg_class part
        WHERE part.oid IN (c.oid, c.reltoastrelid) OR part.oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = c.oid)
       ) * current_setting('block_size')::bigint AS bytes
FROM ebbkeep.conversions v
JOIN ebbkeep.tables t USING (schema_name, table_name)
JOIN pg_namespace n ON n.nspname = v.schema_name
JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = v.old_table
ORDER BY t.name
