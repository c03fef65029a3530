-- Questions that applications may ask. Counts cover the tables on which the caller has some right.

-- The name under which a table's rows are queued.
CREATE OR REPLACE FUNCTION ebbkeep.queue_name(wanted text) RETURNS text LANGUAGE sql STABLE AS $$
  SELECT coalesce((SELECT name FROM ebbkeep.targets WHERE relation = (SELECT ebbkeep.relation(wanted))), wanted)
$$;

CREATE OR REPLACE FUNCTION ebbkeep.count_rows(wanted text, with_status integer) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
  name text := ebbkeep.queue_name(wanted);
BEGIN
  RETURN (SELECT coalesce(sum(rows), 0) FROM ebbkeep.queue_counts
          WHERE status = with_status AND (name IS NULL OR tablename = name));
END $$;

CREATE OR REPLACE FUNCTION ebbkeep.pending("table" text DEFAULT NULL) RETURNS bigint LANGUAGE sql STABLE AS $$
  SELECT ebbkeep.count_rows("table", 0)
$$;

CREATE OR REPLACE FUNCTION ebbkeep.failed("table" text DEFAULT NULL) RETURNS bigint LANGUAGE sql STABLE AS $$
  SELECT ebbkeep.count_rows("table", 2)
$$;

CREATE OR REPLACE FUNCTION ebbkeep.tables_with_pending_rows() RETURNS SETOF text LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN QUERY SELECT tablename FROM ebbkeep.queue_counts WHERE status = 0 ORDER BY 1;
END $$;

CREATE OR REPLACE FUNCTION ebbkeep.retry_failed("table" text DEFAULT NULL) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
  total bigint;
BEGIN
  WITH asked AS (
    INSERT INTO ebbkeep.retries (name)
    SELECT tablename FROM ebbkeep.queue_counts WHERE status = 2 AND "table" IS NULL
    UNION SELECT ebbkeep.queue_name("table") WHERE "table" IS NOT NULL ORDER BY 1
    RETURNING retried)
  SELECT sum(retried) INTO total FROM asked;
  IF total IS NULL AND "table" IS NOT NULL THEN
    RAISE insufficient_privilege USING MESSAGE = format('permission denied for table %s', "table");
  END IF;
  RETURN coalesce(total, 0);
END $$;

CREATE OR REPLACE FUNCTION ebbkeep.locate(wanted text, OUT schema_name name, OUT table_name name) LANGUAGE sql STABLE AS $$
  SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
  WHERE c.oid = (SELECT ebbkeep.relation(wanted))
$$;

CREATE OR REPLACE FUNCTION ebbkeep.write_cutoff("table" text) RETURNS timestamptz LANGUAGE sql STABLE AS $$
  SELECT ebbkeep.policy_cutoff(l.schema_name, l.table_name, t.time_unit)
  FROM ebbkeep.locate("table") l LEFT JOIN ebbkeep.targets t USING (schema_name, table_name)
$$;

-- Whether one of TimescaleDB's views has a row for the table that meets a condition.
CREATE OR REPLACE FUNCTION ebbkeep.timescale_lists(wanted text, view text, condition text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
  listed boolean := false;
BEGIN
  IF ebbkeep.has_timescale() THEN
    EXECUTE format('SELECT EXISTS (SELECT FROM timescaledb_information.%I, ebbkeep.locate($1) l'
                   ' WHERE (hypertable_schema, hypertable_name) = (l.schema_name, l.table_name) AND %s)',
                   view, condition)
    INTO listed USING wanted;
  END IF;
  RETURN listed;
END $$;

CREATE OR REPLACE FUNCTION ebbkeep.has_hypertable("table" text) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT ebbkeep.timescale_lists("table", 'hypertables', 'true')
$$;

CREATE OR REPLACE FUNCTION ebbkeep.is_compression_enabled("table" text) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT ebbkeep.timescale_lists("table", 'hypertables', 'compression_enabled')
$$;

CREATE OR REPLACE FUNCTION ebbkeep.has_compression_policy("table" text) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT ebbkeep.timescale_lists("table", 'jobs', 'proc_name = ''policy_compression''')
$$;

CREATE OR REPLACE FUNCTION ebbkeep.has_retention_policy("table" text) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT ebbkeep.timescale_lists("table", 'jobs', 'proc_name = ''policy_retention''')
$$;

CREATE OR REPLACE FUNCTION ebbkeep.primary_key_columns("table" text) RETURNS text[] LANGUAGE sql STABLE AS $$
  SELECT ARRAY(SELECT attname::text
               FROM pg_constraint CROSS JOIN unnest(conkey) WITH ORDINALITY k (number, place)
               JOIN pg_attribute ON attrelid = conrelid AND attnum = k.number
               WHERE conrelid = (SELECT ebbkeep.relation("table")) AND contype = 'p' ORDER BY k.place)
$$;
