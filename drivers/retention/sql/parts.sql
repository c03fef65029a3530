-- The parts of a table that can hold rows before the bound, parents first and then oldest first. Locks none of them.
WITH RECURSIVE parts (oid, parent, depth, lower, upper, compressed) AS (
{parts}
)
SELECT p.oid, p.parent, n.nspname, c.relname, c.relkind, pg_table_is_visible(c.oid), p.compressed,
       p.upper <= {bound},
       quote_literal(p.lower), quote_literal(p.upper),
       {spans_zero},
       EXISTS (SELECT FROM pg_index x
               JOIN pg_class xc ON xc.oid = x.indexrelid
               JOIN pg_am m ON m.oid = xc.relam
               JOIN pg_attribute a ON a.attrelid = x.indrelid AND a.attnum = x.indkey[0]
               WHERE x.indrelid = c.oid AND a.attname = $2 AND m.amname = 'btree' AND x.indisvalid
                 AND x.indpred IS NULL),
       -- Bit 1 of tgtype is FOR EACH ROW, and bit 8 is DELETE.
       EXISTS (SELECT FROM pg_trigger t WHERE t.tgrelid = c.oid AND NOT t.tgisinternal AND t.tgtype & 9 = 9),
       c.relhasrules OR row_security_active(c.oid) OR
         EXISTS (SELECT FROM pg_trigger t WHERE t.tgrelid = c.oid AND t.tgtype & 9 = 8),
       has_schema_privilege(n.oid, 'USAGE') AND pg_has_role(c.relowner, 'USAGE'),
       EXISTS (SELECT FROM pg_depend d JOIN pg_constraint k ON k.oid = d.objid
               WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = c.oid
                 AND d.classid = 'pg_constraint'::regclass AND k.confrelid = c.oid),
       (SELECT count(*) FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped),
       CASE WHEN c.relpages > 16384 AND c.reltuples > 0 AND NOT p.compressed THEN c.reltuples::bigint END
FROM parts p
JOIN pg_class c ON c.oid = p.oid
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE (p.lower >= {bound}) IS NOT TRUE AND ($3::oid = 0 OR p.oid = $3::oid OR p.depth = 0 OR c.relkind = 'p')
ORDER BY p.depth, p.upper, p.oid
