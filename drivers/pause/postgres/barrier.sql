-- Waits for the transactions that have run check.sql. It waits for no plain reader, such as a backup.
LOCK TABLE {pauses} IN EXCLUSIVE MODE
