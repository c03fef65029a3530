-- Statements that remove what an owner's code has left in the session, where it could run as ebbkeep: cursors that are
-- read at COMMIT, and temporary objects, which hide others of their name. $1: the temporary objects from before.
SELECT string_agg(statement, '; ')
FROM (SELECT format('CLOSE %I', name) FROM pg_cursors WHERE is_holdable
      UNION ALL
      SELECT format('DROP %s IF EXISTS %s CASCADE', replace(o.type, ' object', ''), o.identity)
      FROM pg_depend, pg_identify_object(classid, objid, 0) o
      WHERE refclassid = 'pg_namespace'::regclass AND refobjid = pg_my_temp_schema() AND objid <> ALL ($1::oid[])
) leftovers (statement)
