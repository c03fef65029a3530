-- The schema of format 2, as commit c2e4832 created it. Never change this file.
CREATE SCHEMA ebbkeep;
CREATE TABLE ebbkeep.aggregates (
  schema_name text NOT NULL,
  table_name text NOT NULL,
  name text NOT NULL,
  source_schema text,
  source_table text,
  time_column text,
  time_unit text,
  time_zone text,
  source text,
  bucket text,
  group_by jsonb,
  column_names jsonb,
  expressions jsonb,
  start_offset text,
  end_offset text,
  schedule_interval text,
  author text,
  origin text,
  former_authors jsonb,
  applied_at timestamptz,
  whole_from timestamptz,
  open_from timestamptz,
  refreshed_to timestamptz,
  filled boolean NOT NULL DEFAULT false,
  late_seconds bigint NOT NULL DEFAULT 0,
  last_refresh timestamptz,
  retry_at timestamptz,
  PRIMARY KEY (schema_name, table_name)
);
CREATE INDEX ON ebbkeep.aggregates (source_table, source_schema);
CREATE TABLE ebbkeep.late_buckets (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  schema_name text NOT NULL,
  table_name text NOT NULL,
  oldest timestamptz NOT NULL,
  newest timestamptz NOT NULL,
  CHECK ('0001-01-01Z' <= oldest AND oldest <= newest AND newest < '9999-01-01Z')
);
CREATE INDEX ON ebbkeep.late_buckets (schema_name, table_name, oldest);
CREATE TABLE ebbkeep.format (version integer NOT NULL);
CREATE TABLE ebbkeep.tables (
  schema_name text NOT NULL,
  table_name text NOT NULL,
  name text NOT NULL,
  time_column text NOT NULL,
  time_unit text,
  time_zone text,
  deferred_writes boolean NOT NULL,
  conflict jsonb NOT NULL,
  conflict_update jsonb,
  owns_compression_job boolean NOT NULL DEFAULT false,
  owns_retention_job boolean NOT NULL DEFAULT false,
  converting boolean NOT NULL DEFAULT false,
  author text NOT NULL,
  origin text NOT NULL,
  former_authors jsonb NOT NULL,
  applied_at timestamptz NOT NULL,
  PRIMARY KEY (schema_name, table_name)
);
CREATE INDEX ON ebbkeep.tables (name);
CREATE TABLE ebbkeep.retention (
  schema_name text NOT NULL,
  table_name text NOT NULL,
  time_column text NOT NULL,
  time_unit text,
  time_zone text,
  retention text,
  keep_where text,
  archive_to text,
  PRIMARY KEY (schema_name, table_name)
);
CREATE TABLE ebbkeep.horizons (
  schema_name text NOT NULL,
  table_name text NOT NULL,
  horizon timestamptz NOT NULL,
  PRIMARY KEY (schema_name, table_name)
);
CREATE TABLE ebbkeep.runs (
  name text NOT NULL,
  task text NOT NULL,
  finished_at timestamptz NOT NULL,
  succeeded boolean NOT NULL,
  summary text NOT NULL,
  PRIMARY KEY (name, task)
);
CREATE TABLE ebbkeep.conversions (
  schema_name text NOT NULL,
  table_name text NOT NULL,
  workspace text,              -- The schema that holds the copy and the log; NULL once it is dropped.
  source oid NOT NULL,
  filenode oid NOT NULL,       -- Changes when the table is truncated or rewritten.
  fingerprint text NOT NULL,   -- Of the table's definition and of the trigger that captures its changes.
  runner text NOT NULL,        -- The latest command to take the work up; any other stops.
  old_table text,              -- Set by the swap.
  validations jsonb NOT NULL DEFAULT '[]',  -- Foreign keys that the swap added unvalidated.
  PRIMARY KEY (schema_name, table_name)
);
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
CREATE TABLE ebbkeep.retry_counts (name text PRIMARY KEY, retries bigint NOT NULL DEFAULT 0);
CREATE TABLE ebbkeep.unsettled (
  id bigserial PRIMARY KEY,
  name text NOT NULL,
  first_tick bigint NOT NULL,
  last_tick bigint NOT NULL,
  rewritten real NOT NULL  -- The share of the compressed batches that were replaced.
);
GRANT USAGE ON SCHEMA ebbkeep TO PUBLIC;
CREATE OR REPLACE FUNCTION ebbkeep.now_s_integer() RETURNS integer LANGUAGE sql STABLE RETURN floor(extract(epoch FROM now()));
CREATE OR REPLACE FUNCTION ebbkeep.now_s_bigint() RETURNS bigint LANGUAGE sql STABLE RETURN floor(extract(epoch FROM now()));
CREATE OR REPLACE FUNCTION ebbkeep.now_ms_bigint() RETURNS bigint LANGUAGE sql STABLE RETURN floor(extract(epoch FROM now()) * 1e3);
CREATE OR REPLACE FUNCTION ebbkeep.now_us_bigint() RETURNS bigint LANGUAGE sql STABLE RETURN extract(epoch FROM now()) * 1e6;
CREATE OR REPLACE FUNCTION ebbkeep.now_ns_bigint() RETURNS bigint LANGUAGE sql STABLE RETURN extract(epoch FROM now()) * 1e9;
CREATE OR REPLACE VIEW ebbkeep.fed_aggregates AS
SELECT c.oid AS source, a.schema_name, a.table_name, a.time_zone,
       (WITH RECURSIVE levels (schema_name, table_name, late_seconds) AS (
          SELECT a.schema_name, a.table_name, a.late_seconds
          UNION
          SELECT above.schema_name, above.table_name, above.late_seconds
          FROM levels JOIN ebbkeep.aggregates above
            ON above.source_table = levels.table_name AND above.source_schema = levels.schema_name)
        SELECT min(late_seconds) FROM levels) AS late_seconds
FROM pg_catalog.pg_class c
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
JOIN ebbkeep.aggregates a ON a.source_table = c.relname::text COLLATE "default" AND a.source_schema = n.nspname
WHERE pg_catalog.has_any_column_privilege(c.oid, 'INSERT');
ALTER TABLE ebbkeep.late_buckets ENABLE ROW LEVEL SECURITY;
DROP POLICY IF EXISTS own_sources ON ebbkeep.late_buckets;
CREATE POLICY own_sources ON ebbkeep.late_buckets FOR INSERT WITH CHECK (
  EXISTS (SELECT FROM ebbkeep.fed_aggregates f
          WHERE f.schema_name = late_buckets.schema_name AND f.table_name = late_buckets.table_name));
GRANT SELECT ON ebbkeep.fed_aggregates TO PUBLIC;
GRANT INSERT (schema_name, table_name, oldest, newest) ON ebbkeep.late_buckets TO PUBLIC;
CREATE OR REPLACE FUNCTION ebbkeep.note_late(source regclass, oldest timestamptz, newest timestamptz) RETURNS void
LANGUAGE plpgsql STRICT AS $$
DECLARE
  clock constant timestamptz := clock_timestamp();
  fed record;
  zone text;
  shift interval;
BEGIN
  FOR fed IN
    SELECT * FROM ebbkeep.fed_aggregates f
    WHERE f.source = note_late.source AND oldest < clock - f.late_seconds * interval '1 second'
      AND newest >= oldest AND newest >= '0002-01-01Z'
  LOOP
    zone := coalesce(fed.time_zone, 'UTC');
    shift := CASE WHEN fed.time_zone IS NULL THEN interval '0' ELSE interval '1 hour' END;
    INSERT INTO ebbkeep.late_buckets (schema_name, table_name, oldest, newest)
    VALUES (fed.schema_name, fed.table_name,
            (greatest(oldest, '0002-01-01Z') AT TIME ZONE zone - shift) AT TIME ZONE 'UTC',
            (least(newest, clock) AT TIME ZONE zone + shift) AT TIME ZONE 'UTC');
  END LOOP;
END
$$;
GRANT EXECUTE ON FUNCTION ebbkeep.note_late(regclass, timestamptz, timestamptz) TO PUBLIC;
CREATE OR REPLACE FUNCTION ebbkeep.base_type(type_id oid) RETURNS oid LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
  RETURN coalesce((SELECT ebbkeep.base_type(typbasetype) FROM pg_type WHERE oid = type_id AND typtype = 'd'), type_id);
END $$;
CREATE OR REPLACE VIEW ebbkeep.columns AS
SELECT attrelid AS relation, attnum AS number, attname::text AS name, base.id AS type_id,
       format_type(base.id, CASE WHEN base.id = atttypid THEN atttypmod ELSE -1 END) AS type,
       attgenerated = '' AND attidentity <> 'a' AS writable
FROM pg_attribute,
     LATERAL (SELECT CASE WHEN atttypid < 16384 THEN atttypid ELSE ebbkeep.base_type(atttypid) END) base (id)
WHERE attnum > 0 AND NOT attisdropped;
CREATE OR REPLACE VIEW ebbkeep.targets AS
SELECT t.name, c.oid AS relation, t.schema_name, t.table_name, t.time_column,
       CASE WHEN atttypid < 16384 THEN atttypid ELSE ebbkeep.base_type(atttypid) END AS time_type, t.time_unit,
       t.time_zone, t.deferred_writes AND NOT c.relrowsecurity AS queues, t.conflict, t.conflict_update, t.applied_at,
       EXISTS (SELECT FROM ebbkeep.aggregates
               WHERE source_table = t.table_name AND source_schema = t.schema_name) AS feeds,
       CASE WHEN atttypid IN ('timestamptz'::regtype, 'timestamp'::regtype) AND atttypmod BETWEEN 0 AND 5
            THEN interval '0.5 s' / 10 ^ atttypmod ELSE interval '0' END AS rounding
FROM ebbkeep.tables t
JOIN pg_namespace n ON n.nspname = t.schema_name::name
JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = t.table_name::name
LEFT JOIN pg_attribute ON attrelid = c.oid AND attname = t.time_column::name;
CREATE OR REPLACE FUNCTION ebbkeep.target(wanted text) RETURNS ebbkeep.targets LANGUAGE plpgsql STABLE AS $$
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
CREATE OR REPLACE FUNCTION ebbkeep.relation(wanted text) RETURNS oid LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN coalesce((SELECT relation FROM ebbkeep.targets WHERE name = wanted ORDER BY applied_at DESC LIMIT 1),
                  to_regclass((SELECT string_agg(quote_ident(part), '.') FROM string_to_table(wanted, '.') part)),
                  to_regclass(wanted));
EXCEPTION WHEN invalid_name OR syntax_error OR feature_not_supported OR insufficient_privilege THEN
  RETURN NULL;
END $$;
GRANT SELECT ON ebbkeep.columns, ebbkeep.targets TO PUBLIC;
CREATE OR REPLACE FUNCTION ebbkeep.as_instant(value jsonb) RETURNS timestamptz LANGUAGE sql STABLE
RETURN CASE WHEN jsonb_typeof(value) = 'number' THEN to_timestamp(value::float8) ELSE (value #>> '{}')::timestamptz END;
CREATE OR REPLACE FUNCTION ebbkeep.as_wall_time(value jsonb, zone text) RETURNS timestamp LANGUAGE sql STABLE
RETURN CASE WHEN jsonb_typeof(value) = 'number'
              OR zone IS NOT NULL AND value #>> '{}' ~* ':[0-9.]+ ?(Z|UTC|[+-][0-9:]+)$'
            THEN ebbkeep.as_instant(value) AT TIME ZONE coalesce(zone, 'UTC')
            ELSE (value #>> '{}')::timestamp END;
CREATE OR REPLACE FUNCTION ebbkeep.ticks_per_second(unit text) RETURNS float8 LANGUAGE sql IMMUTABLE AS $$
  SELECT CASE unit WHEN 's' THEN 1 WHEN 'ms' THEN 1e3 WHEN 'us' THEN 1e6 WHEN 'ns' THEN 1e9 END::float8
$$;
CREATE OR REPLACE FUNCTION ebbkeep.moment(value jsonb, time_type oid, unit text, zone text) RETURNS timestamptz
LANGUAGE sql STABLE AS $$
  SELECT CASE WHEN time_type = 'timestamptz'::regtype THEN ebbkeep.as_instant(value)
              WHEN time_type = 'timestamp'::regtype
              THEN ebbkeep.as_wall_time(value, zone) AT TIME ZONE coalesce(zone, 'UTC')
              WHEN time_type = 'date'::regtype
              THEN date_trunc('day', ebbkeep.as_wall_time(value, zone)) AT TIME ZONE coalesce(zone, 'UTC')
              ELSE to_timestamp((value #>> '{}')::float8 / ebbkeep.ticks_per_second(unit)) END
$$;
CREATE OR REPLACE FUNCTION ebbkeep.try_moment(value jsonb, time_type oid, unit text, zone text) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ebbkeep.moment(value, time_type, unit, zone);
EXCEPTION WHEN data_exception OR feature_not_supported THEN
  RETURN NULL;
END $$;
CREATE OR REPLACE FUNCTION ebbkeep.try_cast(value text, INOUT result anyelement) LANGUAGE plpgsql STABLE AS $$
BEGIN
  result := value;
EXCEPTION WHEN data_exception OR syntax_error OR program_limit_exceeded OR statement_too_complex THEN
  result := NULL;
END $$;
CREATE OR REPLACE FUNCTION ebbkeep.flaw(data jsonb) RETURNS text LANGUAGE sql STABLE AS $$
  SELECT CASE WHEN jsonb_typeof(data) IS DISTINCT FROM 'object' THEN 'a row must be a JSON object'
              WHEN data @? 'strict $.**{64} ? (@.type() == "object" || @.type() == "array")'
              THEN 'a row may be nested 64 levels deep at most'
              WHEN pg_column_size(data) > 16777216 AND octet_length(data::text) > 16777216
              THEN 'a row may hold 16 MiB at most' END
$$;
CREATE OR REPLACE FUNCTION ebbkeep.time_sql(time_column text, time_type oid, zone text) RETURNS text LANGUAGE sql STABLE AS $$
  SELECT CASE WHEN time_type = 'timestamptz'::regtype THEN format('ebbkeep.as_instant(q.data -> %L)', time_column)
              WHEN time_type IN ('timestamp'::regtype, 'date'::regtype)
              THEN format('ebbkeep.as_wall_time(q.data -> %L, %L)', time_column, zone) END
$$;
CREATE OR REPLACE FUNCTION ebbkeep.key_sql(target ebbkeep.targets, key text, careful boolean) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  c ebbkeep.columns;
  value text := CASE WHEN key = target.time_column THEN ebbkeep.time_sql(key, target.time_type, target.time_zone) END;
BEGIN
  SELECT * INTO c FROM ebbkeep.columns WHERE relation = target.relation AND name = key;
  IF NOT FOUND THEN
    RAISE invalid_column_reference USING MESSAGE =
      format('%s: it has no column "%s"; correct its declaration', target.name, key);
  ELSIF NOT careful AND (SELECT typcategory IN ('A', 'C') OR oid = 'jsonb'::regtype FROM pg_type WHERE oid = c.type_id) THEN
    RETURN format('(SELECT r.%1$I FROM jsonb_to_record(q.data) r (%1$I %2$s))', key, c.type);
  ELSIF NOT careful THEN
    RETURN format('(%s)::%s', coalesce(value, format('q.data ->> %L', key)), c.type);
  ELSIF value IS NOT NULL THEN
    RETURN format('CASE WHEN ebbkeep.try_moment(q.data -> %L, %s, NULL, %L) IS NOT NULL THEN (%s)::%s END',
                  key, target.time_type, target.time_zone, value, c.type);
  END IF;
  RETURN format('ebbkeep.try_cast(q.data ->> %L, NULL::%s)::%s', key, c.type,
                CASE WHEN c.type_id = 'numeric'::regtype THEN 'numeric' ELSE c.type END);
END $$;
CREATE OR REPLACE FUNCTION ebbkeep.steps_sql(target ebbkeep.targets, source text, careful boolean) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  keys text;
  key_values text;
  entangled boolean :=
    (SELECT count(*) FROM pg_index WHERE indrelid = target.relation AND (indisunique OR indisexclusion))
      > least(jsonb_array_length(target.conflict), 1)
    OR EXISTS (SELECT FROM pg_constraint WHERE conrelid = target.relation AND confrelid = conrelid)
    OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = target.relation AND NOT tgisinternal
               AND tgname NOT IN ('ts_insert_blocker', 'ts_cagg_invalidation_trigger'));
BEGIN
  SELECT string_agg(', k' || place, ''),
         string_agg(format(CASE WHEN atthasdef OR attidentity <> ''
                                THEN ', CASE WHEN (SELECT bool_and(q.data ? %3$L) FROM %4$s) THEN %1$s END AS k%2$s'
                                ELSE ', %1$s AS k%2$s' END,
                           ebbkeep.key_sql(target, key, careful), place, key, source), '')
  INTO keys, key_values
  FROM jsonb_array_elements_text(target.conflict) WITH ORDINALITY k (key, place)
  LEFT JOIN pg_attribute ON attrelid = target.relation AND attname = key;
  RETURN format($sql$
    WITH usual AS MATERIALIZED (
      SELECT ARRAY(SELECT jsonb_object_keys(q.data)) AS names FROM %1$s WHERE jsonb_typeof(q.data) = 'object' LIMIT 1
    ), keyed AS (
      SELECT q.id %2$s,
             CASE WHEN jsonb_typeof(q.data) IS DISTINCT FROM 'object' THEN '{NULL}'
                  WHEN q.data ?& (TABLE usual) AND q.data - (TABLE usual) = '{}' THEN NULL
                  ELSE ARRAY(SELECT jsonb_object_keys(q.data)) END COLLATE "C" AS shape
      FROM %1$s OFFSET 0
    ), shaped AS (SELECT id, shape, %3$s AS wave FROM keyed)
    SELECT nullif(coalesce(shape, (TABLE usual)), '{NULL}') AS columns, array_agg(id ORDER BY id) AS ids
    FROM %4$s GROUP BY wave, shape ORDER BY wave, min(id)$sql$,
    source, key_values, coalesce('row_number() OVER (PARTITION BY ' || substr(keys, 3) || ' ORDER BY id)', '1'),
    CASE WHEN NOT entangled THEN 'shaped' ELSE $sql$(
      SELECT id, shape, count(*) FILTER (WHERE breaks) OVER (ORDER BY id) AS wave
      FROM (SELECT id, shape, wave > 1 OR shape IS DISTINCT FROM lag(shape) OVER (ORDER BY id) AS breaks FROM shaped) s
    ) runs$sql$ END);
END $$;
CREATE OR REPLACE FUNCTION ebbkeep.needed_columns(target ebbkeep.targets, given text[]) RETURNS TABLE (name text, fallback text)
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN QUERY
  SELECT attname::text,
         coalesce((SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = attrelid AND adnum = attnum),
                  (SELECT pg_get_expr(typdefaultbin, 0) FROM pg_type WHERE oid = atttypid), 'NULL')
  FROM pg_attribute
  WHERE attrelid = target.relation AND attnum > 0 AND NOT attisdropped AND attname::text <> ALL (given)
    AND attgenerated = '' AND attidentity = ''
    AND (NOT atthasdef AND (attnotnull OR atttypid >= 16384 AND ebbkeep.base_type(atttypid) <> atttypid)
         OR EXISTS (SELECT FROM pg_constraint WHERE conrelid = attrelid AND contype = 'c' AND attnum = ANY (conkey)
                    AND (cardinality(conkey) > 1 OR pg_get_expr(conbin, conrelid) ~* 'null|coalesce')))
    AND has_column_privilege(attrelid, attnum, 'SELECT');
END $$;
CREATE OR REPLACE FUNCTION ebbkeep.upsert_sql(target ebbkeep.targets, given text[], source text, within text DEFAULT 'true')
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
  relation text := format('%I.%I', target.schema_name, target.table_name);
  time_value text := ebbkeep.time_sql(target.time_column, target.time_type, target.time_zone);
  unknown text[] := given;
  partial boolean := false;
  c record;
  value text;
  names text[];
  selected text[];
  definitions text[];
  keys text[];
  matches text[];
  assignments text[];
  borrowed text[];
BEGIN
  FOR c IN SELECT a.name, a.type, a.writable FROM ebbkeep.columns a WHERE a.relation = target.relation LOOP
    IF target.conflict ? c.name THEN
      keys := keys || quote_ident(c.name);
    END IF;
    IF c.name <> ALL (given) THEN
      partial := true;
      CONTINUE;
    ELSIF NOT c.writable THEN
      RAISE generated_always USING MESSAGE = format('column "%s" is generated; leave it out of the row', c.name);
    END IF;
    unknown := array_remove(unknown, c.name);
    IF c.name = target.time_column AND time_value IS NOT NULL THEN
      value := format('%s::%s', time_value, c.type);
    ELSE
      value := format('r.%I', c.name);
      definitions := definitions || format('%I %s', c.name, c.type);
    END IF;
    names := names || quote_ident(c.name);
    selected := selected || value;
    IF target.conflict ? c.name THEN
      matches := matches || format('t.%I = %s', c.name, value);
    ELSIF coalesce(target.conflict_update ? c.name, true) THEN
      assignments := assignments || format('%1$I = excluded.%1$I', c.name);
    END IF;
  END LOOP;
  IF unknown <> '{}' THEN
    RAISE undefined_column USING MESSAGE = format('column "%s" does not exist in %s', unknown[1], target.name);
  ELSIF coalesce(cardinality(keys), 0) <> jsonb_array_length(target.conflict) THEN
    RAISE invalid_column_reference USING MESSAGE =
      format('%s: it lacks a column of conflict = %s; correct its declaration', target.name, target.conflict);
  END IF;
  IF partial AND cardinality(matches) = cardinality(keys) THEN
    FOR c IN SELECT * FROM ebbkeep.needed_columns(target, given) LOOP
      names := names || quote_ident(c.name);
      selected := selected || format('CASE WHEN stored."ebbkeep found" THEN stored.%I ELSE %s END', c.name, c.fallback);
      borrowed := borrowed || format('t.%I', c.name);
    END LOOP;
  END IF;
  RETURN concat(
    'INSERT INTO ', relation, ' AS t (' || array_to_string(names, ', ') || ')',
    ' SELECT ', array_to_string(selected, ', '), ' FROM ', source,
    ' CROSS JOIN jsonb_to_record(q.data) r (' || array_to_string(definitions, ', ') || ')',
    CASE WHEN borrowed IS NOT NULL THEN format(
      ' LEFT JOIN LATERAL (SELECT true AS "ebbkeep found", %s FROM %s t WHERE %s AND %s LIMIT 1) stored ON true'
      ' ORDER BY q.id + 0',
      array_to_string(borrowed, ', '), relation, array_to_string(matches, ' AND '), within) END,
    ' ON CONFLICT (' || array_to_string(keys, ', ') || ') DO '
      || coalesce('UPDATE SET ' || array_to_string(assignments, ', '), 'NOTHING'));
END $$;
CREATE OR REPLACE FUNCTION ebbkeep.may_write(who name, target ebbkeep.targets, given text[]) RETURNS boolean
LANGUAGE sql STABLE AS $$
  SELECT has_schema_privilege(who, target.schema_name, 'USAGE')
     AND has_any_column_privilege(who, target.relation, 'INSERT')
     AND NOT EXISTS (
       SELECT FROM unnest(given) name
       WHERE NOT has_column_privilege(who, target.relation, name, 'INSERT')
          OR target.conflict <> '[]' AND NOT target.conflict ? name AND coalesce(target.conflict_update ? name, true)
             AND NOT (has_column_privilege(who, target.relation, name, 'UPDATE')
                      AND has_column_privilege(who, target.relation, name, 'SELECT')))
     AND NOT EXISTS (SELECT FROM jsonb_array_elements_text(target.conflict) name
                     WHERE NOT has_column_privilege(who, target.relation, name, 'SELECT'))
$$;
CREATE OR REPLACE FUNCTION ebbkeep.may_see(wanted text) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN has_table_privilege('ebbkeep.deferredwrites', 'SELECT')
      OR EXISTS (SELECT FROM ebbkeep.targets
                 WHERE name = wanted AND has_any_column_privilege(relation, 'SELECT, INSERT'));
END $$;
CREATE OR REPLACE FUNCTION ebbkeep.require_rows(name text, rows jsonb) RETURNS void LANGUAGE plpgsql STABLE AS $$
DECLARE
  flaw text := 'the rows must be a JSON array of objects';
BEGIN
  IF jsonb_typeof(rows) = 'array' THEN
    SELECT format('element %s: %s', id, ebbkeep.flaw(data)) INTO flaw
    FROM jsonb_array_elements(rows) WITH ORDINALITY q (data, id) WHERE ebbkeep.flaw(data) IS NOT NULL LIMIT 1;
  END IF;
  IF flaw IS NOT NULL THEN
    RAISE invalid_parameter_value USING MESSAGE = format('%s: %s', name, flaw);
  END IF;
END $$;
CREATE OR REPLACE FUNCTION ebbkeep.named_columns(rows jsonb) RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
  SELECT ARRAY(SELECT DISTINCT jsonb_object_keys(data) FROM jsonb_array_elements(rows) data)
$$;
CREATE OR REPLACE VIEW ebbkeep.intake AS SELECT NULL::name AS caller, NULL::text AS name, NULL::jsonb AS rows WHERE false;
ALTER VIEW ebbkeep.intake ALTER caller SET DEFAULT current_user;
CREATE OR REPLACE FUNCTION ebbkeep.take_in() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  target ebbkeep.targets := ebbkeep.target(NEW.name);
BEGIN
  PERFORM ebbkeep.require_rows(target.name, NEW.rows);
  IF NOT (target.queues AND ebbkeep.may_write(NEW.caller, target, ebbkeep.named_columns(NEW.rows))) THEN
    RAISE insufficient_privilege USING MESSAGE = format('permission denied for table %s', target.name);
  END IF;
  INSERT INTO ebbkeep.queue (tablename, targetdate, data)
  SELECT target.name,
         date_trunc('second', coalesce(ebbkeep.moment(data -> target.time_column, target.time_type, target.time_unit,
                                                      target.time_zone) + target.rounding, now()) AT TIME ZONE 'UTC'),
         data
  FROM jsonb_array_elements(NEW.rows) data;
  RETURN NEW;
END $$;
CREATE OR REPLACE TRIGGER take_in INSTEAD OF INSERT ON ebbkeep.intake FOR EACH ROW EXECUTE FUNCTION ebbkeep.take_in();
CREATE OR REPLACE VIEW ebbkeep.retries AS SELECT NULL::name AS caller, NULL::text AS name, NULL::bigint AS retried WHERE false;
ALTER VIEW ebbkeep.retries ALTER caller SET DEFAULT current_user;
CREATE OR REPLACE FUNCTION ebbkeep.put_back() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF has_table_privilege(NEW.caller, 'ebbkeep.deferredwrites', 'UPDATE') OR EXISTS (
    SELECT FROM ebbkeep.targets t WHERE t.name = NEW.name AND t.queues
      AND ebbkeep.may_write(NEW.caller, t, ARRAY(SELECT name FROM ebbkeep.columns c WHERE c.relation = t.relation)))
  THEN
    INSERT INTO ebbkeep.retry_counts AS r VALUES (NEW.name, 1) ON CONFLICT (name) DO UPDATE SET retries = r.retries + 1;
    UPDATE ebbkeep.queue SET status = 0, processedat = NULL, errormessage = NULL
    WHERE status = 2 AND tablename = NEW.name AND NOT starts_with(coalesce(errormessage, ''), 'superseded ');
    GET DIAGNOSTICS NEW.retried = ROW_COUNT;
  END IF;
  RETURN NEW;
END $$;
CREATE OR REPLACE TRIGGER put_back INSTEAD OF INSERT ON ebbkeep.retries FOR EACH ROW EXECUTE FUNCTION ebbkeep.put_back();
GRANT INSERT (name, rows) ON ebbkeep.intake TO PUBLIC;
GRANT INSERT (name), SELECT (retried) ON ebbkeep.retries TO PUBLIC;
CREATE OR REPLACE FUNCTION ebbkeep.has_timescale() RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT to_regclass('timescaledb_information.jobs') IS NOT NULL
$$;
CREATE OR REPLACE FUNCTION ebbkeep.policy_cutoff(schema_name name, table_name name, unit text) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
DECLARE
  after jsonb;
BEGIN
  IF ebbkeep.has_timescale() THEN
    SELECT config -> 'compress_after' INTO after FROM timescaledb_information.jobs
    WHERE proc_name = 'policy_compression' AND hypertable_schema = schema_name AND hypertable_name = table_name;
  END IF;
  RETURN now() - CASE WHEN jsonb_typeof(after) = 'number'
                      THEN make_interval(secs => after::float8 / ebbkeep.ticks_per_second(unit))
                      ELSE (after #>> '{}')::interval END;
END $$;
CREATE OR REPLACE FUNCTION ebbkeep.portable(value anyelement) RETURNS jsonb LANGUAGE sql STABLE
SET DateStyle = 'ISO' SET IntervalStyle = 'iso_8601' SET extra_float_digits = 3 AS $$
  SELECT to_jsonb(value::text)
$$;
CREATE OR REPLACE FUNCTION ebbkeep.enqueue(target ebbkeep.targets, rows jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  given text[] := ebbkeep.named_columns(rows);
  time_value text := ebbkeep.time_sql(target.time_column, target.time_type, target.time_zone);
  definitions text;
  settled text;
BEGIN
  PERFORM ebbkeep.upsert_sql(target, given, 'q');
  SELECT string_agg(format('%I %s', c.name, c.type), ', ') FILTER (WHERE NOT is_time),
         string_agg(format(' || CASE WHEN q.data ? %1$L THEN jsonb_build_object(%1$L, %2$s) ELSE ''{}'' END', c.name,
                           CASE WHEN is_time THEN time_value
                                WHEN t.typcategory = 'D' THEN format('r.%I', c.name)
                                ELSE format('ebbkeep.portable(r.%I)', c.name) END), '')
           FILTER (WHERE coalesce(element.typcategory, t.typcategory) IN ('D', 'T', 'R', 'C'))
  INTO definitions, settled
  FROM ebbkeep.columns c
  CROSS JOIN LATERAL (SELECT c.name = target.time_column AND time_value IS NOT NULL) kind (is_time)
  JOIN pg_type t ON t.oid = c.type_id
  LEFT JOIN pg_type element ON element.oid = t.typelem AND t.typcategory = 'A'
  WHERE c.relation = target.relation AND c.name = ANY (given);
  EXECUTE format('INSERT INTO ebbkeep.intake (name, rows) SELECT $1, jsonb_agg(q.data%s ORDER BY q.id)'
                 ' FROM jsonb_array_elements($2) WITH ORDINALITY q (data, id)%s',
                 settled, ', jsonb_to_record(q.data) r (' || definitions || ')')
  USING target.name, rows;
END $$;
CREATE OR REPLACE FUNCTION ebbkeep.lost_race(state text) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT state IN ('55P03', '40P01', '53400')
      OR state = '40001' AND current_setting('transaction_isolation') = 'read committed'
$$;
CREATE OR REPLACE FUNCTION ebbkeep.is_behind(name text, moment timestamptz, zone text) RETURNS boolean LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  mark timestamp;
  previous timestamp;
BEGIN
  FOREACH mark IN ARRAY ebbkeep.queue_marks(moment, zone) LOOP
    CONTINUE WHEN mark IS NULL OR mark = previous;
    previous := mark;
    IF EXISTS (SELECT FROM ebbkeep.queued WHERE status IN (0, 2) AND tablename = name AND targetdate = mark) THEN
      RETURN true;
    END IF;
  END LOOP;
  RETURN false;
END $$;
CREATE OR REPLACE FUNCTION ebbkeep.write("table" text, "row" jsonb, at timestamptz DEFAULT NULL) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  target ebbkeep.targets := ebbkeep.target("table");
  flaw text := ebbkeep.flaw("row");
  moment timestamptz;
  cutoff timestamptz;
  direct boolean := true;
  plain ebbkeep.targets;
  statement text;
BEGIN
  IF flaw IS NOT NULL THEN
    RAISE invalid_parameter_value USING MESSAGE = format('%s: %s', target.name, flaw);
  END IF;
  moment := ebbkeep.moment("row" -> target.time_column, target.time_type, target.time_unit, target.time_zone);
  IF target.queues THEN
    cutoff := ebbkeep.policy_cutoff(target.schema_name, target.table_name, target.time_unit);
    direct := (coalesce(at, moment) < cutoff) IS NOT TRUE;
    IF direct AND target.conflict <> '[]' THEN
      direct := NOT ebbkeep.is_behind(target.name, moment + target.rounding, target.time_zone);
    END IF;
  END IF;
  IF direct THEN
    plain := target;
    IF jsonb_typeof("row" -> target.time_column) = 'string' AND target.time_zone IS NULL THEN
      plain.time_type := NULL;
    END IF;
    statement := ebbkeep.upsert_sql(plain, ARRAY(SELECT jsonb_object_keys("row")), '(SELECT 1, $1) q (id, data)');
    IF cutoff IS NULL THEN
      EXECUTE statement USING "row";
    ELSE
      BEGIN
        EXECUTE statement USING "row";
      EXCEPTION WHEN OTHERS THEN
        IF NOT ebbkeep.lost_race(SQLSTATE) THEN RAISE; END IF;
        direct := false;
      END;
    END IF;
  END IF;
  IF NOT direct THEN
    PERFORM ebbkeep.enqueue(target, jsonb_build_array("row"));
  ELSIF target.feeds THEN
    PERFORM ebbkeep.note_late(target.relation, moment, moment);
  END IF;
  RETURN direct;
END $$;
CREATE OR REPLACE FUNCTION ebbkeep.write_many("table" text, rows jsonb, OUT written bigint, OUT queued bigint)
LANGUAGE plpgsql AS $$
DECLARE
  target ebbkeep.targets := ebbkeep.target("table");
  source constant text := '(SELECT id, $1 -> (id::integer - 1) FROM unnest($2) id OFFSET 0) q (id, data)';
  cutoff timestamptz := CASE WHEN target.queues
                             THEN ebbkeep.policy_cutoff(target.schema_name, target.table_name, target.time_unit) END;
  keeps_order boolean := target.queues AND target.conflict <> '[]'
    AND EXISTS (SELECT FROM ebbkeep.queued WHERE status IN (0, 2) AND tablename = target.name);
  direct bigint[];
  late jsonb;
  moments timestamptz[];
  step record;
BEGIN
  rows := rows #> '{}';
  PERFORM ebbkeep.require_rows(target.name, rows);
  WITH dated AS MATERIALIZED (
    SELECT id,
           ebbkeep.moment(data -> target.time_column, target.time_type, target.time_unit, target.time_zone) AS moment
    FROM jsonb_array_elements(rows) WITH ORDINALITY q (data, id)
  ), sorted AS MATERIALIZED (
    SELECT id, moment,
           (moment < cutoff) IS TRUE
             OR keeps_order AND ebbkeep.is_behind(target.name, moment + target.rounding, target.time_zone) AS waits
    FROM dated)
  SELECT array_agg(id) FILTER (WHERE NOT waits), jsonb_agg(rows -> (id::integer - 1)) FILTER (WHERE waits),
         array_agg(moment) FILTER (WHERE NOT waits)
  INTO direct, late, moments FROM sorted;
  IF direct IS NOT NULL THEN
    BEGIN
      FOR step IN EXECUTE ebbkeep.steps_sql(target, source, false) USING rows, direct LOOP
        EXECUTE ebbkeep.upsert_sql(target, step.columns, source) USING rows, step.ids;
      END LOOP;
      PERFORM ebbkeep.note_late(target.relation, min(moment), max(moment))
      FROM unnest(moments) moment WHERE target.feeds GROUP BY date_trunc('day', moment);
    EXCEPTION WHEN OTHERS THEN
      IF cutoff IS NULL OR NOT ebbkeep.lost_race(SQLSTATE) THEN RAISE; END IF;
      late := rows;
    END;
  END IF;
  IF late IS NOT NULL THEN
    PERFORM ebbkeep.enqueue(target, late);
  END IF;
  queued := coalesce(jsonb_array_length(late), 0);
  written := jsonb_array_length(rows) - queued;
END $$;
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
CREATE OR REPLACE FUNCTION ebbkeep.hand_over(heir name) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  object text;
BEGIN
  FOR object IN
    SELECT 'SCHEMA ebbkeep'
    UNION ALL
    SELECT format('TABLE ebbkeep.%I', relname) FROM pg_class
    WHERE relnamespace = 'ebbkeep'::regnamespace AND relkind IN ('r', 'v')
    UNION ALL
    SELECT 'FUNCTION ' || oid::regprocedure FROM pg_proc WHERE pronamespace = 'ebbkeep'::regnamespace
  LOOP
    EXECUTE format('ALTER %s OWNER TO %I', object, heir);
  END LOOP;
END $$;
DO $$
DECLARE
  statement text;
BEGIN
  FOR statement IN
    WITH own AS (SELECT oid, relowner, relacl FROM pg_class WHERE relnamespace = 'ebbkeep'::regnamespace)
    SELECT format(template, privilege_type, own.oid::regclass,
                  CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, attname)
    FROM own, LATERAL (
      SELECT 1, 'REVOKE %s ON %s FROM %s', NULL, privilege_type, grantee FROM aclexplode(relacl)
      WHERE grantee <> relowner AND (privilege_type <> 'SELECT' OR own.oid = 'ebbkeep.deferredwrites'::regclass)
      UNION ALL
      SELECT 2, 'GRANT %1$s (%4$I) ON %2$s TO %3$s', attname, privilege_type, grantee
      FROM pg_attribute, aclexplode(attacl) WHERE attrelid = own.oid
    ) change (turn, template, attname, privilege_type, grantee)
    ORDER BY turn
  LOOP
    EXECUTE statement;
  END LOOP;
END $$;
DO $$
DECLARE
  statement text;
BEGIN
  FOR statement IN
    SELECT CASE WHEN NOT prosecdef THEN format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', oid::regprocedure)
                ELSE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC%s', oid::regprocedure,
                            (SELECT string_agg(', ' || grantee::regrole::text, '') FROM aclexplode(proacl)
                             WHERE grantee NOT IN (0, proowner))) END
    FROM pg_proc WHERE pronamespace = 'ebbkeep'::regnamespace ORDER BY oid
  LOOP
    EXECUTE statement;
  END LOOP;
END $$;
DROP VIEW IF EXISTS ebbkeep.queued, ebbkeep.queue_counts, ebbkeep.queue;
CREATE VIEW ebbkeep.queue AS
SELECT id, tablename, targetdate, data, status, createdat, processedat, errormessage FROM ebbkeep.deferredwrites;
ALTER VIEW ebbkeep.queue ALTER createdat SET DEFAULT now() AT TIME ZONE 'UTC';
COMMENT ON VIEW ebbkeep.queue IS 'Format 2: ebbkeep.deferredwrites, where applications write times in UTC';
DO $$
DECLARE
  grantee text;
BEGIN
  FOR grantee IN SELECT CASE g.grantee WHEN 0 THEN 'PUBLIC' ELSE g.grantee::regrole::text END
                 FROM pg_class, aclexplode(relacl) g
                 WHERE oid = 'ebbkeep.queue'::regclass AND g.grantee <> relowner LOOP
    EXECUTE 'REVOKE ALL ON ebbkeep.queue FROM ' || grantee;
  END LOOP;
END $$;
CREATE VIEW ebbkeep.queued WITH (security_barrier) AS
SELECT tablename::text, targetdate, status
FROM (SELECT tablename, targetdate, status FROM ebbkeep.queue) q WHERE ebbkeep.may_see(tablename);
CREATE VIEW ebbkeep.queue_counts WITH (security_barrier) AS
SELECT tablename::text, status, count(*) AS rows FROM ebbkeep.queue GROUP BY tablename, status
HAVING count(*) = 0 OR ebbkeep.may_see(tablename);
GRANT SELECT ON ebbkeep.queued, ebbkeep.queue_counts TO PUBLIC;
CREATE OR REPLACE FUNCTION ebbkeep.queue_marks(moment timestamptz, zone text) RETURNS timestamp[]
LANGUAGE sql STABLE AS 'SELECT ARRAY[date_trunc(''second'', moment AT TIME ZONE ''UTC''), date_trunc(''second'', moment AT TIME ZONE ''UTC''), date_trunc(''second'', moment AT TIME ZONE zone)]';
GRANT EXECUTE ON FUNCTION ebbkeep.queue_marks TO PUBLIC;
