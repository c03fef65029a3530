-- The text of each view and routine named $1, in any database. It is NULL where the user may not read it.
SELECT NULLIF(VIEW_DEFINITION, '') AS definition FROM information_schema.VIEWS WHERE TABLE_NAME = $1
UNION ALL
SELECT ROUTINE_DEFINITION FROM information_schema.ROUTINES WHERE ROUTINE_NAME = $1
