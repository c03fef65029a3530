-- About table $2, the catch-all of table $1 or that table itself, whose partition column is $3.
SELECT EXISTS (SELECT FROM pg_index x JOIN pg_class i ON i.oid = x.indexrelid JOIN pg_am m ON m.oid = i.relam
               JOIN pg_attribute a ON a.attrelid = x.indrelid AND a.attnum = x.indkey[0]
               WHERE x.indrelid = c.oid AND a.attname = $3 AND m.amname = 'btree' AND x.indisvalid AND x.indpred IS NULL) AS indexed,
       pg_has_role(c.relowner, 'USAGE') AND NOT c.relforcerowsecurity
       -- Subscribers would be sent the copies, which they do not have.
       AND NOT EXISTS (SELECT FROM pg_publication WHERE puballtables)
       AND NOT EXISTS (SELECT FROM pg_depend WHERE refclassid = 'pg_namespace'::regclass AND refobjid = t.relnamespace
                                               AND classid = to_regclass('pg_catalog.pg_publication_namespace'))
       -- What belongs to this partition alone, apart from indexes, would go with it.
       AND NOT EXISTS (
         SELECT FROM pg_depend d
         WHERE (d.refclassid, d.refobjid) IN (('pg_class'::regclass, c.oid), ('pg_type'::regclass, c.reltype))
           AND d.deptype IN ('n', 'a') AND CASE d.classid
             WHEN 'pg_class'::regclass THEN (SELECT oid <> c.oid AND relkind <> 'i' FROM pg_class WHERE oid = d.objid)
             WHEN 'pg_attrdef'::regclass THEN (SELECT adrelid <> c.oid FROM pg_attrdef WHERE oid = d.objid)
             WHEN 'pg_trigger'::regclass THEN (SELECT tgparentid = 0 AND NOT tgisinternal FROM pg_trigger WHERE oid = d.objid)
             WHEN 'pg_constraint'::regclass THEN (
               SELECT CASE contype WHEN 'f' THEN conparentid = 0 WHEN 'c' THEN coninhcount = 0 AND conname <> 'ebbkeep_attach' END
               FROM pg_constraint WHERE oid = d.objid)
             ELSE true END)
       AND NOT EXISTS (
         SELECT FROM pg_attribute a LEFT JOIN pg_attrdef f ON f.adrelid = a.attrelid AND f.adnum = a.attnum
         JOIN pg_attribute b ON b.attrelid = t.oid AND b.attname = a.attname
         LEFT JOIN pg_attrdef g ON g.adrelid = b.attrelid AND g.adnum = b.attnum
         WHERE a.attrelid = c.oid AND NOT a.attisdropped
           AND (a.attnotnull > b.attnotnull OR pg_get_expr(f.adbin, c.oid) <> coalesce(pg_get_expr(g.adbin, t.oid), '')))
       -- A stored generated column is computed again, perhaps by a function that has been replaced since.
       AND NOT EXISTS (
         SELECT FROM pg_attribute a JOIN pg_attrdef f ON f.adrelid = a.attrelid AND f.adnum = a.attnum
         JOIN pg_depend d ON (d.classid, d.objid, d.objsubid) IN (('pg_attrdef'::regclass, f.oid, 0), ('pg_class'::regclass, a.attrelid, a.attnum))
         WHERE a.attrelid = c.oid AND a.attgenerated = 's' AND d.refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass)
       ) AS replaceable
FROM pg_class c, pg_class t WHERE c.oid = $2 AND t.oid = $1
