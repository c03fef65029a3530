-- The relations that cannot be read without running a function of a role that has fewer rights than ours, each with
-- one such function. The planner evaluates a call whose arguments are constant, and expands a function written in SQL.
-- Languages 12 and 13 are `internal` and C, which only a superuser can write in, and 14 is SQL.
WITH RECURSIVE lesser AS MATERIALIZED (
  SELECT oid, proname, proowner, provolatile, prolang = 14 AND proconfig IS NULL AS expanded FROM pg_proc
  WHERE oid >= 16384 AND prokind = 'f' AND prolang NOT IN (12, 13) AND NOT prosecdef
    AND NOT pg_has_role(proowner, session_user, 'MEMBER')
), uses AS (
  SELECT lesser.*, classid, objid, false AS by_operator
  FROM lesser JOIN pg_depend ON (refclassid, refobjid) = ('pg_proc'::regclass, lesser.oid)
  UNION ALL
  SELECT lesser.*, classid, objid, true
  FROM lesser JOIN pg_operator o ON oprcode = lesser.oid
  JOIN pg_depend ON (refclassid, refobjid) = ('pg_operator'::regclass, o.oid)
), judged AS (
  SELECT uses.*, place.relation, place.executed
         -- A call that has a column as an argument is never constant.
         OR provolatile = ANY (place.evaluated::"char"[]) AND (by_operator OR place.tree ~ format(
              ':funcid %s (?![^{}]*(\{CONST [^{}]*\} )*\{(RELABELTYPE :arg \{)?VAR )', uses.oid))
         OR expanded AND (
              EXISTS (SELECT FROM uses WHERE classid IN ('pg_operator'::regclass, 'pg_cast'::regclass))
              OR EXISTS (SELECT FROM lesser called, pg_proc p, lower(coalesce(pg_get_function_sqlbody(p.oid), prosrc)) body
                         WHERE p.oid = uses.oid AND (strpos(body, lower(called.proname)) > 0 OR body ~ 'u&|_to_xml'))
            ) AS runs
  FROM uses, LATERAL (
    SELECT indrelid, concat(indexprs, indpred), '{i,s}', false FROM pg_index
    WHERE classid = 'pg_class'::regclass AND indexrelid = objid
    UNION ALL
    SELECT partrelid, partexprs::text, '{i}', false FROM pg_partitioned_table
    WHERE classid = 'pg_class'::regclass AND partrelid = objid
    UNION ALL
    SELECT stxrelid, stxexprs::text, '{i}', false FROM pg_statistic_ext s
    WHERE classid = 'pg_statistic_ext'::regclass AND s.oid = objid
    UNION ALL
    SELECT conrelid, conbin::text, '{i}', false FROM pg_constraint k
    WHERE classid = 'pg_constraint'::regclass AND k.oid = objid AND conrelid <> 0
      AND (current_setting('constraint_exclusion') = 'on'
           OR EXISTS (SELECT FROM pg_inherits WHERE conrelid IN (inhrelid, inhparent)))
    UNION ALL
    -- Times and keys are cast to their columns' types, which checks a domain's constraints.
    SELECT attrelid, '', '{}', true FROM pg_constraint k JOIN pg_type t ON t.oid = contypid JOIN pg_attribute ON atttypid = t.oid
    WHERE classid = 'pg_constraint'::regclass AND k.oid = objid
      AND (typcategory = 'D' OR EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid AND indisunique AND attnum = ANY (indkey)))
    UNION ALL
    -- A permissive policy is not executed beside one that is simply true.
    SELECT polrelid, polqual::text, '{i}', NOT polpermissive OR NOT EXISTS (
             SELECT FROM pg_policy open WHERE open.polrelid = p.polrelid AND polpermissive AND polcmd IN ('*', 'r')
               AND pg_get_expr(polqual, polrelid) = 'true'
               AND EXISTS (SELECT FROM unnest(polroles) r WHERE CASE r WHEN 0 THEN true ELSE pg_has_role(r, 'USAGE') END))
    FROM pg_policy p
    WHERE classid = 'pg_policy'::regclass AND p.oid = objid AND polcmd IN ('*', 'r') AND row_security_active(polrelid)
      AND EXISTS (SELECT FROM unnest(polroles) r WHERE CASE r WHEN 0 THEN true ELSE pg_has_role(r, 'USAGE') END)
  ) place (relation, tree, evaluated, executed)
), affected (relation, function, role) AS (
  SELECT relation, oid, proowner FROM judged WHERE runs
  UNION
  SELECT reader, function, role FROM affected, LATERAL (
    SELECT inhparent FROM pg_inherits WHERE inhrelid = relation
    UNION ALL
    SELECT ev_class FROM pg_depend JOIN pg_rewrite r ON r.oid = objid
    WHERE (classid, refclassid, refobjid) = ('pg_rewrite'::regclass, 'pg_class'::regclass, relation)
  ) above (reader)
)
SELECT DISTINCT ON (relation, role) nspname, relname, function::regprocedure AS function, pg_get_userbyid(role) AS owner
FROM affected JOIN pg_class c ON c.oid = relation JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind <> 'i' AND nspname !~ '^_timescaledb_'
ORDER BY relation, role, affected.function
