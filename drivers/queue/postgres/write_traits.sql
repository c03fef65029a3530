-- What the drain must know to write to the table $1. Rows may be reordered unless they interact, or draw from a sequence.
SELECT feeds, ebbkeep.may_skip_rows(t) AS may_skip,
       NOT ebbkeep.rows_interact(t) AND ebbkeep.session_defaults(t) = '{}'
         AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = relation AND attidentity <> '') AS any_order
FROM ebbkeep.target($1) t
