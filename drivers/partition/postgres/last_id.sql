-- The last value of the sequence behind column $2 of table $1, whether as its identity or in its default.
SELECT pg_sequence_last_value(s.seqrelid)
FROM pg_attribute a
LEFT JOIN pg_attrdef f ON f.adrelid = a.attrelid AND f.adnum = a.attnum
JOIN pg_sequence s ON s.seqrelid IN (
  SELECT objid FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = a.attrelid AND refobjsubid = a.attnum
    AND classid = refclassid AND deptype = 'i'
  UNION ALL
  -- Any other default, such as one that shifts the sequence's value, makes ids that the sequence does not tell.
  SELECT refobjid FROM pg_depend WHERE classid = 'pg_attrdef'::regclass AND objid = f.oid AND refclassid = 'pg_class'::regclass
    AND pg_get_expr(f.adbin, f.adrelid) LIKE 'nextval(%::regclass)')
WHERE a.attrelid = $1 AND a.attname = $2 AND s.seqincrement > 0 AND has_sequence_privilege(s.seqrelid, 'SELECT, USAGE')
