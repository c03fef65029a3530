-- $1: relation oids. `time_kind` is a TimeKind; a domain counts as its base type.
SELECT a.attrelid AS oid, a.attname, format_type(a.atttypid, a.atttypmod) AS type,
       CASE coalesce(nullif(t.typbasetype, 0), t.oid)::regtype
         WHEN 'timestamptz'::regtype THEN 1
         WHEN 'timestamp'::regtype THEN 2
         WHEN 'date'::regtype THEN 3
         WHEN 'int2'::regtype THEN 4 WHEN 'int4'::regtype THEN 4 WHEN 'int8'::regtype THEN 4
         WHEN 'numeric'::regtype THEN 5 WHEN 'float4'::regtype THEN 5 WHEN 'float8'::regtype THEN 5
         ELSE 0
       END AS time_kind,
       a.attnotnull, a.atthasdef OR a.attidentity <> '' OR t.typdefaultbin IS NOT NULL AS has_default,
       a.attgenerated <> '' AS generated,
       EXISTS (SELECT FROM pg_constraint WHERE conrelid = a.attrelid AND contype = 'f' AND a.attnum = ANY (conkey))
         AS referencing
FROM pg_attribute a
JOIN pg_type t ON t.oid = a.atttypid
WHERE a.attrelid = ANY ($1::oid[]) AND a.attnum > 0 AND NOT a.attisdropped
ORDER BY a.attrelid, a.attnum
