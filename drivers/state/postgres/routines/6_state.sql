-- Questions that applications may ask. Counts cover the tables on which the session's role has some right.

-- The name under which a table's rows are queued.
CREATE OR REPLACE FUNCTION ebbkeep.queue_name(wanted text) RETURNS text LANGUAGE sql STABLE
RETURN coalesce((SELECT name FROM ebbkeep.targets WHERE relation = (SELECT ebbkeep.relation(wanted))), wanted);

CREATE OR REPLACE FUNCTION ebbkeep.pending("table" text DEFAULT NULL) RETURNS bigint LANGUAGE sql STABLE
RETURN (SELECT coalesce(sum(rows), 0) FROM ebbkeep.count_queue(ebbkeep.queue_name("table"), 0));

CREATE OR REPLACE FUNCTION ebbkeep.failed("table" text DEFAULT NULL) RETURNS bigint LANGUAGE sql STABLE
RETURN (SELECT coalesce(sum(rows), 0) FROM ebbkeep.count_queue(ebbkeep.queue_name("table"), 2));

CREATE OR REPLACE FUNCTION ebbkeep.tables_with_pending_rows() RETURNS SETOF text LANGUAGE sql STABLE
SET search_path = pg_catalog, pg_temp AS $$
  SELECT name FROM ebbkeep.count_queue(NULL, 0) ORDER BY 1
$$;

-- Retries the failed rows that are queued under a name, or under any.
CREATE OR REPLACE FUNCTION ebbkeep.retry_queued(wanted text) RETURNS bigint LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  total bigint;
BEGIN
  WITH asked AS (
    INSERT INTO ebbkeep.retries (name)
    SELECT name FROM ebbkeep.count_queue(NULL, 2) WHERE wanted IS NULL
    UNION SELECT wanted WHERE wanted IS NOT NULL ORDER BY 1
    RETURNING retried)
  SELECT sum(retried) INTO total FROM asked;
  IF total IS NULL AND wanted IS NOT NULL THEN
    RAISE insufficient_privilege USING MESSAGE = format('permission denied for table %s', wanted);
  END IF;
  RETURN coalesce(total, 0);
END $$;

CREATE OR REPLACE FUNCTION ebbkeep.retry_failed("table" text DEFAULT NULL) RETURNS bigint LANGUAGE sql
RETURN ebbkeep.retry_queued(ebbkeep.queue_name("table"));

CREATE OR REPLACE FUNCTION ebbkeep.write_cutoff("table" text) RETURNS timestamptz LANGUAGE sql STABLE
RETURN (SELECT ebbkeep.policy_cutoff(nspname, relname, (SELECT time_unit FROM ebbkeep.targets WHERE relation = c.oid))
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = (SELECT ebbkeep.relation("table")));

-- Whether one of TimescaleDB's views has a row for the table that meets a condition.
CREATE OR REPLACE FUNCTION ebbkeep.timescale_lists(relation oid, view text, condition text) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  listed boolean := false;
BEGIN
  IF ebbkeep.has_timescale() THEN
    EXECUTE format('SELECT EXISTS (SELECT FROM timescaledb_information.%I, pg_class c, pg_namespace n WHERE c.oid = $1'
                   ' AND n.oid = relnamespace AND (hypertable_schema, hypertable_name) = (nspname, relname) AND %s)',
                   view, condition)
    INTO listed USING relation;
  END IF;
  RETURN listed;
END $$;

CREATE OR REPLACE FUNCTION ebbkeep.has_hypertable("table" text) RETURNS boolean LANGUAGE sql STABLE
RETURN ebbkeep.timescale_lists(ebbkeep.relation("table"), 'hypertables', 'true');

CREATE OR REPLACE FUNCTION ebbkeep.is_compression_enabled("table" text) RETURNS boolean LANGUAGE sql STABLE
RETURN ebbkeep.timescale_lists(ebbkeep.relation("table"), 'hypertables', 'compression_enabled');

CREATE OR REPLACE FUNCTION ebbkeep.has_compression_policy("table" text) RETURNS boolean LANGUAGE sql STABLE
RETURN ebbkeep.timescale_lists(ebbkeep.relation("table"), 'jobs', 'proc_name = ''policy_compression''');

CREATE OR REPLACE FUNCTION ebbkeep.has_retention_policy("table" text) RETURNS boolean LANGUAGE sql STABLE
RETURN ebbkeep.timescale_lists(ebbkeep.relation("table"), 'jobs', 'proc_name = ''policy_retention''');

CREATE OR REPLACE FUNCTION ebbkeep.primary_key_columns("table" text) RETURNS text[] LANGUAGE sql STABLE
RETURN ARRAY(SELECT attname::text
             FROM pg_constraint CROSS JOIN unnest(conkey) WITH ORDINALITY k (number, place)
             JOIN pg_attribute ON attrelid = conrelid AND attnum = k.number
             WHERE conrelid = (SELECT ebbkeep.relation("table")) AND contype = 'p' ORDER BY k.place);
