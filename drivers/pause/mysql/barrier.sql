-- Waits for the transactions that have run check.sql.
SELECT 1 FROM {format} FOR UPDATE
