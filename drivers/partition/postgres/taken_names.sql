-- The names in schema $1 that start with $2, but for those of tables with the comment $3 and of their indexes.
SELECT relname FROM pg_class c LEFT JOIN pg_index i ON i.indexrelid = c.oid
WHERE relnamespace = to_regnamespace($1) AND starts_with(relname, $2)
  AND coalesce(i.indrelid, c.oid) NOT IN (
    SELECT objoid FROM pg_description WHERE classoid = 'pg_class'::regclass AND objsubid = 0 AND description = $3)
