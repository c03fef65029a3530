-- The share lock on the format's rows is what barrier.sql waits for.
SELECT {columns} FROM {format} f LEFT JOIN {pauses} p ON {in_force} LOCK IN SHARE MODE
