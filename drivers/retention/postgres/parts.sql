-- What a purge must know about the parts of a table that can hold rows before the bound, parents first and then oldest
-- first. $1 lists them with their ranges.
SELECT p.place, pg_table_is_visible(c.oid) AS visible, p.upper <= {last_bound} AS wholly_expired,
       EXISTS (SELECT FROM pg_index x
               JOIN pg_class xc ON xc.oid = x.indexrelid
               JOIN pg_am m ON m.oid = xc.relam
               JOIN pg_attribute a ON a.attrelid = x.indrelid AND a.attnum = x.indkey[0]
               WHERE x.indrelid = c.oid AND a.attname = $2 AND m.amname = 'btree' AND x.indisvalid
                 AND x.indpred IS NULL) AS time_index,
       c.relkind = 'p' OR c.relam = (SELECT oid FROM pg_am WHERE amname = 'heap') AS ordinary,
       {frozen} AS frozen,
       -- Bit 1 of tgtype is FOR EACH ROW, and bit 8 is DELETE.
       EXISTS (SELECT FROM pg_trigger t WHERE t.tgrelid = c.oid AND NOT t.tgisinternal AND t.tgtype & 9 = 9) AS row_triggers,
       c.relhasrules OR row_security_active(c.oid) OR
         EXISTS (SELECT FROM pg_trigger t WHERE t.tgrelid = c.oid AND t.tgtype & 9 = 8) AS statement_effects,
       has_schema_privilege(c.relnamespace, 'USAGE') AND pg_has_role(c.relowner, 'USAGE') AS owned,
       EXISTS (SELECT FROM pg_depend d JOIN pg_constraint k ON k.oid = d.objid
               WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = c.oid
                 AND d.classid = 'pg_constraint'::regclass AND k.confrelid = c.oid) AS referenced,
       (SELECT count(*) FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped) AS columns,
       CASE WHEN (SELECT count(*) FROM pg_inherits WHERE inhrelid = c.oid) > 1 THEN (
         WITH RECURSIVE up (oid) AS (SELECT c.oid UNION SELECT inhparent FROM up JOIN pg_inherits ON inhrelid = up.oid)
         SELECT json_agg(json_build_array(n.nspname, a.relname, pg_table_is_visible(a.oid)))
         FROM up JOIN pg_class a USING (oid) JOIN pg_namespace n ON n.oid = a.relnamespace
       ) END AS all_ancestors,
       CASE WHEN c.reltoastrelid <> 0 THEN {toast_bytes} END AS toast_bytes,
       CASE WHEN c.relpages > 16384 AND c.reltuples > 0 THEN c.reltuples::bigint END AS large_estimate
FROM json_to_recordset($1::json) p (place int, oid oid, depth int, lower {type}, upper {type}, last_id numeric)
JOIN pg_class c ON c.oid = p.oid
WHERE (p.lower >= {bound}) IS NOT TRUE
ORDER BY p.depth, p.upper, p.last_id, p.oid
