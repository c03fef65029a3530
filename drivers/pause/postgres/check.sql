-- FOR SHARE takes ROW SHARE on the table even when it has no rows, and barrier.sql waits for that lock.
SELECT {columns} FROM {pauses} p WHERE {in_force} FOR SHARE
