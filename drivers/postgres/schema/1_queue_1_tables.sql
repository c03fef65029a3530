-- The queue that is used unless `queue.table` names another. Status 0 is pending and 2 failed; a row that lands is
-- deleted. `targetdate` is the row's time in whole seconds: in UTC from ebbkeep, on its own clock from an application.
CREATE TABLE ebbkeep.deferredwrites (
  id bigserial PRIMARY KEY,
  tablename varchar(255) NOT NULL,
  targetdate timestamp NOT NULL,
  data jsonb NOT NULL,
  status smallint NOT NULL DEFAULT 0,
  createdat timestamp NOT NULL DEFAULT now(),
  processedat timestamp,
  errormessage text
);
CREATE INDEX ON ebbkeep.deferredwrites (status, tablename, targetdate);

-- How often each table's failed rows were put back. A drain that surveyed the queue before that surveys it again, or
-- it could land a newer write of a key ahead of an older one.
CREATE TABLE ebbkeep.retry_counts (name text PRIMARY KEY, retries bigint NOT NULL DEFAULT 0);

-- Stretches of a hypertable, in its chunks' own unit, that a drain has touched and not yet left compressed and tidy.
CREATE TABLE ebbkeep.unsettled (
  id bigserial PRIMARY KEY,
  name text NOT NULL,
  first_tick bigint NOT NULL,
  last_tick bigint NOT NULL,
  rewritten real NOT NULL  -- The share of the compressed batches that were replaced.
);

-- Callers skip this for ids below 16384, which are built in.
CREATE FUNCTION ebbkeep.base_type(type_id oid) RETURNS oid LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
  RETURN coalesce((SELECT ebbkeep.base_type(typbasetype) FROM pg_type WHERE oid = type_id AND typtype = 'd'), type_id);
END $$;

-- Values are read as a domain's base type, because a NOT NULL domain would reject a row that omits its column.
CREATE VIEW ebbkeep.columns AS
SELECT attrelid AS relation, attnum AS number, attname::text AS name, base.id AS type_id,
       format_type(base.id, CASE WHEN base.id = atttypid THEN atttypmod ELSE -1 END) AS type,
       attgenerated = '' AND attidentity <> 'a' AS writable
FROM pg_attribute,
     LATERAL (SELECT CASE WHEN atttypid < 16384 THEN atttypid ELSE ebbkeep.base_type(atttypid) END) base (id)
WHERE attnum > 0 AND NOT attisdropped;

-- The recorded tables that exist, with what a write needs to know.
CREATE VIEW ebbkeep.targets AS
SELECT t.name, c.oid AS relation, t.schema_name, t.table_name, t.time_column,
       CASE WHEN atttypid < 16384 THEN atttypid ELSE ebbkeep.base_type(atttypid) END AS time_type, t.time_unit,
       t.time_zone, t.deferred_writes AND NOT c.relrowsecurity AS queues, t.conflict, t.conflict_update, t.applied_at,
       EXISTS (SELECT FROM ebbkeep.aggregates
               WHERE source_table = t.table_name AND source_schema = t.schema_name) AS feeds
FROM ebbkeep.tables t
JOIN pg_namespace n ON n.nspname = t.schema_name::name
JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = t.table_name::name
LEFT JOIN pg_attribute ON attrelid = c.oid AND attname = t.time_column::name;

CREATE FUNCTION ebbkeep.target(wanted text) RETURNS ebbkeep.targets LANGUAGE plpgsql STABLE AS $$
DECLARE
  target ebbkeep.targets;
BEGIN
  SELECT * INTO target FROM ebbkeep.targets WHERE name = wanted ORDER BY applied_at DESC LIMIT 1;
  IF NOT FOUND THEN
    SELECT * INTO target FROM ebbkeep.targets WHERE relation = ebbkeep.relation(wanted);
  END IF;
  IF NOT FOUND THEN
    RAISE undefined_table USING MESSAGE =
      format('%s: no such declared table; create it, declare it, and run ebbkeep ensure', wanted);
  END IF;
  RETURN target;
END $$;

-- A declared name, else an exact `schema.table` or `table`, else a name as SQL writes it. NULL when there is none.
CREATE FUNCTION ebbkeep.relation(wanted text) RETURNS oid LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN coalesce((SELECT relation FROM ebbkeep.targets WHERE name = wanted ORDER BY applied_at DESC LIMIT 1),
                  to_regclass((SELECT string_agg(quote_ident(part), '.') FROM string_to_table(wanted, '.') part)),
                  to_regclass(wanted));
EXCEPTION WHEN invalid_name OR syntax_error OR feature_not_supported OR insufficient_privilege THEN
  RETURN NULL;
END $$;

GRANT USAGE ON SCHEMA ebbkeep TO PUBLIC;
GRANT SELECT ON ebbkeep.columns, ebbkeep.targets TO PUBLIC;
