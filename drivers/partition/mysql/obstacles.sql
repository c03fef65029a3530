-- What MySQL refuses to partition table $1 for. Keys of tables that this user cannot see are refused by the ALTER.
SELECT CONCAT('MySQL allows no foreign key to or from a partitioned table, and ', TABLE_NAME, ' has ', CONSTRAINT_NAME) AS fact,
       CONCAT('remove partition_interval, or: ALTER TABLE `', REPLACE(CONSTRAINT_SCHEMA, '`', '``'), '`.`',
              REPLACE(TABLE_NAME, '`', '``'), '` DROP FOREIGN KEY `', REPLACE(CONSTRAINT_NAME, '`', '``'), '`') AS remedy
FROM information_schema.REFERENTIAL_CONSTRAINTS
WHERE (CONSTRAINT_SCHEMA = DATABASE() AND TABLE_NAME = $1)
   OR (UNIQUE_CONSTRAINT_SCHEMA = DATABASE() AND REFERENCED_TABLE_NAME = $1)
UNION
SELECT CONCAT('MySQL allows no ', INDEX_TYPE, ' index on a partitioned table, and it has ', INDEX_NAME),
       'remove partition_interval, or drop that index'
FROM information_schema.STATISTICS
WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = $1 AND INDEX_TYPE IN ('FULLTEXT', 'SPATIAL')
UNION
SELECT CONCAT('MySQL allows no spatial column in a partitioned table, and it has ', COLUMN_NAME), 'remove partition_interval'
FROM information_schema.COLUMNS
WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = $1 AND DATA_TYPE REGEXP 'geom|point|polygon|linestring'
UNION
SELECT CONCAT('its engine is ', ENGINE, ', and ebbkeep partitions only InnoDB tables'),
       CONCAT('ALTER TABLE `', REPLACE(TABLE_NAME, '`', '``'), '` ENGINE = InnoDB')
FROM information_schema.TABLES
WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = $1 AND ENGINE <> 'InnoDB'
