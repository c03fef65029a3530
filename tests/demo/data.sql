CREATE SCHEMA iot;
CREATE SCHEMA reports;

-- Fifty thermometers, read every ten minutes for 45 days. Only 30 days are to be kept.
CREATE TABLE iot.readings (
  device_id integer NOT NULL,
  measured_at timestamptz NOT NULL,
  celsius double precision NOT NULL,
  PRIMARY KEY (device_id, measured_at)
);
CREATE INDEX ON iot.readings (measured_at);
INSERT INTO iot.readings
SELECT device, at, round((18 + device % 5 + 4 * sin(extract(epoch FROM at) / 86400 * 2 * pi()) + random())::numeric, 1)
FROM generate_series(date_trunc('hour', now()) - interval '45 days', now(), '10 minutes') AS at,
     generate_series(1, 50) AS device;

-- A request log that nobody has pruned for half a year. A few rows are under legal hold.
CREATE TABLE api_requests (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  requested_at timestamptz NOT NULL,
  path text NOT NULL,
  status smallint NOT NULL,
  legal_hold boolean NOT NULL
);
CREATE INDEX ON api_requests (requested_at);
INSERT INTO api_requests (requested_at, path, status, legal_hold)
SELECT now() - interval '180 days' * (1 - n / 300000.0), '/v1/devices/' || 1 + n % 50,
       CASE WHEN n % 97 = 0 THEN 503 ELSE 200 END, n % 10000 = 1
FROM generate_series(1, 300000) AS n;

-- An ordinary table, keyed by its id, that the application is still writing to.
CREATE TABLE page_views (
  id bigserial PRIMARY KEY,
  created_at timestamptz NOT NULL DEFAULT now(),
  path text NOT NULL
);
CREATE INDEX ON page_views (created_at);
INSERT INTO page_views (created_at, path)
SELECT now() - interval '20 days' * (1 - n / 200000.0), '/articles/' || n % 500 FROM generate_series(1, 200000) AS n;

ANALYZE iot.readings, api_requests, page_views;
