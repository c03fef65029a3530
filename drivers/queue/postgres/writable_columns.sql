-- The columns of the table $1 that a row may name. Dates are also held by arrays, domains and ranges of them.
SELECT name, type_id::regtype AS type,
       EXISTS (WITH RECURSIVE part (id) AS (
                 SELECT type_id
                 UNION
                 SELECT coalesce((SELECT rngsubtype FROM pg_range WHERE id IN (rngtypid, rngmultitypid)),
                                 (SELECT greatest(typelem, typbasetype) FROM pg_type WHERE oid = id))
                 FROM part WHERE id <> 0)
               SELECT FROM part WHERE id IN ('date'::regtype, 'timestamp'::regtype, 'timestamptz'::regtype)) AS holds_dates
FROM ebbkeep.columns WHERE relation = $1 AND writable
