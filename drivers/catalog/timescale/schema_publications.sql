-- Continues obstacles.sql on PostgreSQL 15 and later.
UNION ALL
SELECT t.oid, format('its schema is in the publication %I', p.pubname),
       format('ALTER PUBLICATION %I DROP TABLES IN SCHEMA %s', p.pubname, t.relnamespace::regnamespace), false
FROM t JOIN pg_publication_namespace s ON s.pnnspid = t.relnamespace JOIN pg_publication p ON p.oid = s.pnpubid
