-- The same columns as on PostgreSQL. InnoDB gives the start in the system's zone, whatever the session's.
SELECT CONCAT('connection ', trx_mysql_thread_id) AS holder,
       TIMESTAMPDIFF(MICROSECOND, trx_started, CONVERT_TZ(UTC_TIMESTAMP(), '+00:00', 'SYSTEM')) AS micros,
       0 AS transactions,
       CONCAT('end its transaction, or: KILL ', trx_mysql_thread_id) AS remedy
FROM information_schema.INNODB_TRX
WHERE trx_mysql_thread_id <> CONNECTION_ID()
ORDER BY trx_started
