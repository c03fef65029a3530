-- $1: relation oids. Whether the policies that bind this role let it read, and delete, every row.
SELECT c.oid, bool_or(open.command = 'r') IS TRUE AS reads, bool_or(open.command = 'd') IS TRUE AS deletes
FROM pg_class c
LEFT JOIN LATERAL (
  SELECT command
  FROM unnest('{r,d}'::"char"[]) command
  JOIN pg_policy ON polrelid = c.oid AND polcmd IN (command, '*') AND polqual IS NOT NULL
  CROSS JOIN LATERAL (SELECT CASE WHEN starts_with(polqual::text, '{CONST') THEN pg_get_expr(polqual, 0) = 'true'
                                  ELSE false END) qual (always)
  WHERE EXISTS (SELECT FROM unnest(polroles) role WHERE CASE role WHEN 0 THEN true ELSE pg_has_role(role, 'USAGE') END)
  GROUP BY command
  HAVING bool_or(polpermissive AND always) AND bool_and(polpermissive OR always)
) open ON true
WHERE c.oid = ANY ($1::oid[]) AND row_security_active(c.oid)
GROUP BY c.oid
