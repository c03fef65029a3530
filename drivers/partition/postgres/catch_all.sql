-- About table $2, the catch-all of table $1 or that table itself, whose partition column is $3.
SELECT pg_relation_size(c.oid) AS bytes,
       EXISTS (SELECT FROM pg_index x JOIN pg_class i ON i.oid = x.indexrelid JOIN pg_am m ON m.oid = i.relam
               JOIN pg_attribute a ON a.attrelid = x.indrelid AND a.attnum = x.indkey[0]
               WHERE x.indrelid = c.oid AND a.attname = $3 AND m.amname = 'btree' AND x.indisvalid AND x.indpred IS NULL) AS indexed,
       -- Moving a row is a DELETE and an INSERT, which subscribers, and whatever is bound to this partition alone, would see.
       EXISTS (SELECT FROM pg_publication_tables p JOIN pg_namespace n ON n.nspname = p.schemaname
               JOIN pg_class m ON m.relnamespace = n.oid AND m.relname = p.tablename WHERE m.oid IN ($1::oid, c.oid))
       OR c.relispartition AND (
         c.relhasrules OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal AND tgparentid = 0)
         OR EXISTS (SELECT FROM pg_constraint WHERE confrelid = c.oid AND conparentid = 0)) AS moves_are_seen
FROM pg_class c WHERE c.oid = $2
