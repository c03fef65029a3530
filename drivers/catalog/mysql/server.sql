-- From MariaDB 12, read_only is a word, and three of its four values refuse writes.
SELECT VERSION() AS version, {account} AS account, DATABASE() AS database_name, {now} AS now,
       CONCAT(@@global.read_only) NOT IN ('0', 'OFF') OR @@global.innodb_read_only AS `read_only`,
       IF(@@global.time_zone = 'SYSTEM', @@system_time_zone, @@global.time_zone) AS zone
