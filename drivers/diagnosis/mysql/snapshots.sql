-- The same columns as on PostgreSQL. InnoDB gives the start in the system's zone, whatever the session's.
SELECT CONCAT('connection ', trx_mysql_thread_id),
       TIMESTAMPDIFF(MICROSECOND, trx_started, CONVERT_TZ(UTC_TIMESTAMP(), '+00:00', 'SYSTEM')),
       0,
       CONCAT('end its transaction, or: KILL ', trx_mysql_thread_id)
FROM information_schema.INNODB_TRX
WHERE trx_mysql_thread_id <> CONNECTION_ID()
ORDER BY trx_started
