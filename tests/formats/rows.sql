-- What formats 1 and 2 stored for tables.toml after ensure, purge and refresh, with one pending and one failed row in
-- the queue. OWN stands for the prefix of ebbkeep's tables, and SCHEMA for the schema of the user's.
INSERT INTO readings VALUES (1, '2024-01-01 12:00:00', 5), (1, '2024-01-02 12:00:00', 6);
INSERT INTO daily (bucket, total) VALUES ('2024-01-01', 5), ('2024-01-02', 6);
INSERT INTO OWNtables VALUES (SCHEMA, 'readings', 'readings', 'at', NULL, NULL, true, '["device","at"]', NULL, false, false,
  false, 'a5b4ac9d03c44029', 'db1:/etc/ebbkeep/ebbkeep.toml', '[]', '2024-02-02 15:17:37.16849');
INSERT INTO OWNretention VALUES (SCHEMA, 'readings', 'at', NULL, NULL, '100 years', 'value = 99', NULL);
INSERT INTO OWNhorizons VALUES (SCHEMA, 'readings', '1924-02-02 15:17:37');
INSERT INTO OWNaggregates VALUES (SCHEMA, 'daily', 'daily', SCHEMA, 'readings', 'at', NULL, NULL, 'readings', '1 day', '[]',
  '["total"]', '["sum(value)"]', '1 month', '1 hour', '1 hour', '9c6be7a30e40497a', 'db1:/etc/ebbkeep/ebbkeep.toml', '[]',
  '2024-02-02 15:17:37.213412', NULL, '2024-01-02', '2024-02-02', true, 1297800, '2024-02-02 15:17:37.410055', NULL);
INSERT INTO OWNruns VALUES ('readings', 'retention', '2024-02-02 15:17:37.34531', true, 'nothing to delete');
INSERT INTO OWNdeferredwrites (tablename, targetdate, data, status, errormessage) VALUES
  ('readings', '2024-01-01 13:00:00', '{"device":2,"at":"2024-01-01T13:00:00Z","value":7}', 0, NULL),
  ('readings', '2024-01-01 14:00:00', '{"device":3,"at":"2024-01-01T14:00:00Z"}', 2, 'value is null')
