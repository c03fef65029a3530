-- For each table in $1 (a JSON array of oids): a member whose deletes ($2), or else updates, are published though it
-- has no replica identity.
WITH RECURSIVE published AS MATERIALIZED (
  SELECT c.oid, p.pubname
  FROM pg_publication p
  JOIN pg_publication_tables t USING (pubname)
  JOIN pg_namespace n ON n.nspname = t.schemaname
  JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = t.tablename
  WHERE CASE WHEN $2::boolean THEN p.pubdelete ELSE p.pubupdate END
), covered (oid, pubname) AS (
  SELECT * FROM published
  UNION
  SELECT c.oid, pubname FROM covered JOIN pg_inherits ON inhparent = covered.oid
  JOIN pg_class c ON c.oid = inhrelid AND c.relispartition
), tree (root, oid) AS (
  SELECT value::oid, value::oid FROM jsonb_array_elements_text($1::jsonb) WHERE EXISTS (SELECT FROM published)
  UNION
  SELECT root, inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid
)
SELECT DISTINCT ON (root) root, format('%s.%I', c.relnamespace::regnamespace, c.relname) AS member,
       quote_ident(pubname) AS publication
FROM tree JOIN covered USING (oid) JOIN pg_class c USING (oid)
WHERE c.relkind = 'r' AND c.relreplident <> 'f'
  AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisvalid AND indimmediate
                    AND CASE c.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END)
ORDER BY root, c.oid
