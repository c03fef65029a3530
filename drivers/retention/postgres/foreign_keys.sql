-- Every foreign key as its author wrote it, without the copies on partitions and chunks.
SELECT k.conname AS name, cn.nspname AS child_schema, c.relname AS child, pn.nspname AS parent_schema, p.relname AS parent,
       CASE k.confdeltype WHEN 'c' THEN 'CASCADE' WHEN 'n' THEN 'SET NULL' WHEN 'd' THEN 'SET DEFAULT' ELSE 'RESTRICT' END
         AS on_delete,
       (SELECT json_agg(a.attname ORDER BY u.n) FROM unnest(k.conkey) WITH ORDINALITY u (attnum, n)
        JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = u.attnum) AS child_columns,
       (SELECT json_agg(a.attname ORDER BY u.n) FROM unnest(k.confkey) WITH ORDINALITY u (attnum, n)
        JOIN pg_attribute a ON a.attrelid = p.oid AND a.attnum = u.attnum) AS parent_columns,
       pg_table_is_visible(c.oid) AS visible,
       -- Each pair of columns must have one type, or else types and collations that tell all different values apart.
       NOT EXISTS (
         SELECT FROM unnest(k.conkey, k.confkey) pair (referring, referred)
         CROSS JOIN LATERAL (VALUES (c.oid, referring), (p.oid, referred)) side (relation, number)
         JOIN pg_attribute a ON a.attrelid = relation AND a.attnum = number
         JOIN pg_type t ON t.oid = a.atttypid
         CROSS JOIN coalesce(nullif(t.typbasetype, 0), t.oid) base
         LEFT JOIN pg_collation l ON l.oid = a.attcollation AND NOT l.collisdeterministic
         GROUP BY referring, referred
         HAVING count(DISTINCT coalesce(l.oid, 0)) > 1
             OR (count(DISTINCT base) > 1 AND bool_or(base <> ALL ('{int2,int4,int8,numeric,text,varchar}'::regtype[])))
       ) AS alike,
       has_schema_privilege(cn.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT') AND NOT row_security_active(c.oid)
         AS readable
FROM pg_constraint k
JOIN pg_class c ON c.oid = k.conrelid
JOIN pg_namespace cn ON cn.oid = c.relnamespace
JOIN pg_class p ON p.oid = k.confrelid
JOIN pg_namespace pn ON pn.oid = p.relnamespace
WHERE k.contype = 'f' AND k.conparentid = 0 AND '_timescaledb_internal' NOT IN (cn.nspname, pn.nspname)
  -- Before PostgreSQL 18 the column does not exist, and every key is enforced.
  AND (to_jsonb(k) ->> 'conenforced') IS DISTINCT FROM 'false'
ORDER BY cn.nspname, c.relname, k.conname
