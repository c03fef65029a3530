-- What stands against dropping the part $1. $2 lists it and its ancestors.
WITH RECURSIVE tree (oid) AS (
  SELECT $1::oid UNION ALL SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid
)
SELECT EXISTS (SELECT FROM pg_depend d JOIN pg_constraint k ON k.oid = d.objid
               WHERE d.refclassid = 'pg_class'::regclass AND d.classid = 'pg_constraint'::regclass
                 AND d.refobjid = ANY ($2::oid[] || ARRAY(SELECT oid FROM tree)) AND k.confrelid = d.refobjid) AS referenced,
       EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
               WHERE c.oid = ANY (ARRAY(SELECT oid FROM tree))
                 AND (c.relkind NOT IN ('r', 'p') OR EXISTS (
                        SELECT FROM ebbkeep.tables WHERE schema_name = n.nspname::text COLLATE "default"
                                                     AND table_name = c.relname::text COLLATE "default")))
         AS foreign_or_declared,
       row_security_active($1::oid) AS may_hide_rows,
       -- Bits 1, 2 and 8 of tgtype are FOR EACH ROW, BEFORE and DELETE.
       EXISTS (SELECT FROM pg_trigger WHERE tgrelid = ANY (ARRAY(SELECT oid FROM tree)) AND tgtype & 11 = 11 AND tgenabled IN ('O', 'A'))
         AS may_refuse_deletes
