-- What applications call to write. All of it runs with the caller's rights. `path` is the caller's search path.

CREATE OR REPLACE FUNCTION ebbkeep.has_timescale() RETURNS boolean LANGUAGE sql STABLE
RETURN to_regclass('timescaledb_information.jobs') IS NOT NULL;

CREATE OR REPLACE FUNCTION ebbkeep.policy_cutoff(schema_name name, table_name name, unit text) RETURNS timestamptz
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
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

-- A value as text that every session reads back the same.
CREATE OR REPLACE FUNCTION ebbkeep.portable(value anyelement) RETURNS jsonb LANGUAGE sql STABLE
SET search_path = pg_catalog, pg_temp SET DateStyle = 'ISO' SET IntervalStyle = 'iso_8601' SET extra_float_digits = 3 AS $$
  SELECT to_jsonb(value::text)
$$;

-- The default of a jsonb column. In a queued row, JSON's null would stand for NULL.
CREATE OR REPLACE FUNCTION ebbkeep.queueable(value jsonb) RETURNS jsonb LANGUAGE plpgsql STRICT
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF value = 'null' THEN
    RAISE null_value_not_allowed USING MESSAGE = 'a row whose default is the JSON value null cannot be queued';
  END IF;
  RETURN value;
END $$;

-- Queues rows as the caller's session understands them. Values are read now, so that the caller hears of a bad one and
-- its settings decide what a time means. Defaults that depend on the session are computed now too.
CREATE OR REPLACE FUNCTION ebbkeep.enqueue(target ebbkeep.targets, rows jsonb, path text) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  given text[] := ebbkeep.named_columns(rows);
  defaulted text[] := ebbkeep.session_defaults(target);
  time_value text := ebbkeep.time_sql(target.time_column, target.time_type, target.time_zone);
  field constant text := ' || CASE WHEN %s q.data ? %2$L::text THEN pg_catalog.jsonb_build_object(%2$L, %3$s) ELSE ''{}'' END';
  c record;
  definitions text[];
  fields text := '';
BEGIN
  PERFORM ebbkeep.upsert_sql(target, given, 'q');
  FOR c IN
    SELECT a.name, a.type, a.type_id, a.default_tree, t.typcategory,
           (SELECT provolatile <> 'i' FROM pg_proc WHERE oid = coalesce(element.typinput, t.typinput))
             OR t.typcategory = 'A' AND NOT current_setting('array_nulls')::boolean AS reads_settings
    FROM ebbkeep.columns a
    JOIN pg_type t ON t.oid = a.type_id
    LEFT JOIN pg_type element ON element.oid = t.typelem AND t.typcategory = 'A'
    WHERE a.relation = target.relation AND a.name = ANY (given || defaulted) ORDER BY a.number
  LOOP
    IF c.name = target.time_column AND time_value IS NOT NULL THEN
      fields := fields || format(field, '', c.name, time_value);
    ELSE
      definitions := definitions || format('%I %s', c.name, c.type);
      IF c.reads_settings THEN
        fields := fields || format(field, '', c.name,
                                   format(CASE c.typcategory WHEN 'D' THEN 'r.%I' ELSE 'ebbkeep.portable(r.%I)' END, c.name));
      END IF;
    END IF;
    IF c.name = ANY (defaulted) THEN
      fields := fields || format(field, 'NOT', c.name, concat(
        format(CASE c.type_id WHEN 'jsonb'::regtype THEN 'ebbkeep.queueable((%s)::%s)' ELSE 'ebbkeep.portable((%s)::%s)' END,
               pg_get_expr(c.default_tree, target.relation), format_type(c.type_id, -1)),
        CASE WHEN target.conflict <> '[]' AND NOT target.conflict ? c.name
             THEN format(', %L, true', 'ebbkeep: default ' || c.name) END));
    END IF;
  END LOOP;

  PERFORM ebbkeep.run_on_rows(
    format('INSERT INTO ebbkeep.intake (name, rows) SELECT %L, pg_catalog.jsonb_agg(q.data%s ORDER BY q.id)'
           ' FROM pg_catalog.jsonb_array_elements($1[1]) WITH ORDINALITY q (data, id)%s',
           target.name, fields, ', pg_catalog.jsonb_to_record(q.data) r (' || array_to_string(definitions, ', ') || ')'),
    ARRAY[rows], path);
END $$;

-- Whether an error is what a write meets when compression gets to its chunk first. Under a stricter isolation level,
-- a serialization failure is the caller's to handle.
CREATE OR REPLACE FUNCTION ebbkeep.lost_race(state text) RETURNS boolean LANGUAGE sql STABLE
RETURN state IN ('55P03', '40P01', '53400')
    OR state = '40001' AND NOT ebbkeep.keeps_snapshot();

-- For each key that both `rows` and the queue hold: its places in `rows`, whether a row of it is pending, and the ids of
-- its failed rows. Once `most` rows are pending, every key is taken to be among them. So it is with that many failed
-- rows in a transaction that keeps its snapshot, where ebbkeep.direct_writes might count fewer and keep no keys.
CREATE OR REPLACE FUNCTION ebbkeep.queued_keys(target ebbkeep.targets, rows jsonb, most integer)
RETURNS TABLE (places bigint[], pending boolean, failed bigint[]) LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  queued jsonb;
  key record;
BEGIN
  INSERT INTO ebbkeep.key_lookups (name, most, moments)
  SELECT target.name, queued_keys.most,
         array_agg(ebbkeep.moment(data -> target.time_column, target.time_type, target.time_unit, target.time_zone)
                   + target.rounding) FILTER (WHERE target.conflict ? target.time_column)
  FROM jsonb_array_elements(rows) data
  RETURNING keys INTO queued;
  IF EXISTS (SELECT FROM jsonb_array_elements(queued) entry WHERE entry -> 'status' = '0' OR ebbkeep.keeps_snapshot()
             GROUP BY entry -> 'status' HAVING count(*) >= most) THEN
    RETURN QUERY SELECT ARRAY(SELECT generate_series(1::bigint, jsonb_array_length(rows))), true, NULL::bigint[];
  ELSIF queued IS NOT NULL THEN
    key := ebbkeep.keys_sql(target, true);
    RETURN QUERY EXECUTE format($sql$
      SELECT array_agg(id) FILTER (WHERE status IS NULL), bool_or(status = 0), array_agg(id) FILTER (WHERE status = 2)
      FROM (SELECT id, status, %1$s
            FROM (SELECT id, NULL::integer AS status, data FROM jsonb_array_elements($1) WITH ORDINALITY e (data, id)
                  UNION ALL SELECT * FROM jsonb_to_recordset($2) r (id bigint, status integer, data jsonb)) q OFFSET 0) keyed
      WHERE ROW(%2$s) IS NOT NULL GROUP BY %2$s HAVING count(status) BETWEEN 1 AND count(*) - 1$sql$, key.list, key.names)
    USING rows, queued;
  END IF;
END $$;

-- The places of the rows that must not overtake a queued row, which may have their key. Failed rows count, so that the
-- drain can mark them as superseded. `moments` are the rows' times, rounded as the column rounds them.
CREATE OR REPLACE FUNCTION ebbkeep.rows_behind(target ebbkeep.targets, rows jsonb, moments timestamptz[]) RETURNS bigint[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  behind bigint[];
BEGIN
  IF target.conflict ? target.time_column THEN
    INSERT INTO ebbkeep.time_lookups (name, moments) VALUES (target.name, moments) RETURNING places INTO behind;
  ELSIF target.conflict <> '[]' THEN
    -- No index of the queue finds such a key, so a write compares with a bounded number.
    SELECT array_agg(place) INTO behind FROM ebbkeep.queued_keys(target, rows, 1000), unnest(places) place;
  END IF;
  RETURN behind;
END $$;

-- Queues rows, unless they would not end as the caller's direct write would. False means that the caller is to write
-- them, and that doing so overtakes no queued row.
CREATE OR REPLACE FUNCTION ebbkeep.defer(target ebbkeep.targets, rows jsonb, path text) RETURNS boolean LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  given text[] := ebbkeep.named_columns(rows);
  clash record;
BEGIN
  PERFORM ebbkeep.require_writer(current_user, target, given);
  -- The command `ebbkeep write` sets this when its session is the same as a drain's.
  IF current_setting('ebbkeep.writes_as_drain', true) = 'on' OR NOT ebbkeep.needs_writer(target) THEN
    BEGIN
      PERFORM ebbkeep.enqueue(target, rows, path);
      RETURN true;
    EXCEPTION WHEN insufficient_privilege OR null_value_not_allowed THEN
      -- A direct write may still get a default that the caller may not compute or set, or that the queue cannot hold.
    END;
  END IF;
  IF target.conflict = '[]' THEN
    RETURN false;
  END IF;

  SELECT bool_or(pending) AS pending, array_agg(id) FILTER (WHERE id IS NOT NULL) AS failed INTO clash
  FROM ebbkeep.queued_keys(target, rows, NULL) LEFT JOIN unnest(failed) id ON true;
  IF clash.pending AND pg_get_userbyid(target.owner) = current_user THEN
    PERFORM ebbkeep.enqueue(target, rows, path);
    RETURN true;
  ELSIF clash.pending THEN
    RAISE object_in_use USING MESSAGE =
      format('%s: an earlier write of this key is still queued, and a drain cannot write this one as %s; '
             'write it again after the next drain', target.name, current_user);
  ELSIF clash.failed IS NOT NULL THEN
    INSERT INTO ebbkeep.supersessions (name, given, ids) VALUES (target.name, given, clash.failed);
  END IF;
  RETURN false;
END $$;

-- Runs the statement that writes rows of the same columns, and returns how many it stored. Those supersede failed rows.
CREATE OR REPLACE FUNCTION ebbkeep.store(target ebbkeep.targets, statement text, rows jsonb[], path text) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  stored constant bigint := ebbkeep.run_on_rows(statement, rows, path);
BEGIN
  IF stored > 0 AND target.queues AND target.conflict <> '[]' THEN
    INSERT INTO ebbkeep.direct_writes (name, rows) VALUES (target.name, store.rows);
  END IF;
  RETURN stored;
END $$;

-- Writes the rows at `places` to the table, as if one by one. Returns how many a trigger skipped.
CREATE OR REPLACE FUNCTION ebbkeep.write_directly(target ebbkeep.targets, rows jsonb, places bigint[], path text)
RETURNS bigint LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  step record;
  part jsonb[];
  skipped bigint := 0;
BEGIN
  FOR step IN
    EXECUTE ebbkeep.steps_sql(target, '(SELECT id, $1 -> (id::integer - 1) FROM unnest($2) id OFFSET 0) q (id, data)', false)
    USING rows, places
  LOOP
    part := ARRAY(SELECT rows -> (id::integer - 1) FROM unnest(step.ids) id);
    PERFORM ebbkeep.note_replaced(target, part) WHERE target.feeds;
    skipped := skipped + cardinality(part)
             - ebbkeep.store(target, ebbkeep.upsert_sql(target, step.columns, ebbkeep.parameter_source()), part, path);
    PERFORM ebbkeep.note_written(target, part) WHERE target.feeds;
  END LOOP;
  RETURN CASE WHEN skipped > 0 AND ebbkeep.may_skip_rows(target) THEN skipped ELSE 0 END;
END $$;

-- The same for rows that would have been queued, which may decompress more than TimescaleDB allows a statement.
CREATE OR REPLACE FUNCTION ebbkeep.write_uncapped(target ebbkeep.targets, rows jsonb, places bigint[], path text)
RETURNS bigint LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  setting constant text := 'timescaledb.max_tuples_decompressed_per_dml_transaction';
  cap constant text := current_setting(setting, true);
  skipped bigint;
BEGIN
  PERFORM set_config(setting, '0', true) WHERE cap <> '';
  skipped := ebbkeep.write_directly(target, rows, places, path);
  PERFORM set_config(setting, cap, true) WHERE cap <> '';
  RETURN skipped;
END $$;

CREATE OR REPLACE FUNCTION ebbkeep.write_row(target ebbkeep.targets, data jsonb, at timestamptz, path text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  flaw text := ebbkeep.flaw(data);
  moment timestamptz;
  cutoff timestamptz;
  waits boolean := false;
  plain ebbkeep.targets := target;
  statement text;
  done bigint;
BEGIN
  IF flaw IS NOT NULL THEN
    RAISE invalid_parameter_value USING MESSAGE = format('%s: %s', target.name, flaw);
  END IF;
  moment := ebbkeep.moment(data -> target.time_column, target.time_type, target.time_unit, target.time_zone);
  IF target.queues THEN
    cutoff := ebbkeep.policy_cutoff(target.schema_name, target.table_name, target.time_unit);
    waits := (coalesce(at, moment) < cutoff) IS TRUE
          OR ebbkeep.rows_behind(target, jsonb_build_array(data), ARRAY[moment + target.rounding]) IS NOT NULL;
  END IF;

  IF NOT waits THEN
    -- A time that needs no converting is read like any other column, which is quicker to plan.
    IF jsonb_typeof(data -> target.time_column) = 'string' AND target.time_zone IS NULL THEN
      plain.time_type := NULL;
    END IF;
    statement := ebbkeep.upsert_sql(plain, ARRAY(SELECT jsonb_object_keys(data)), '(SELECT 1, $1[1]) q (id, data)');
    IF target.feeds THEN
      PERFORM ebbkeep.note_replaced(target, ARRAY[data]), ebbkeep.note_late(target.relation, moment, moment + target.rounding);
    END IF;
    -- An exception block costs a subtransaction, so it is entered only where there can be a race.
    IF cutoff IS NULL THEN
      done := ebbkeep.store(target, statement, ARRAY[data], path);
      RETURN true;
    END IF;
    BEGIN
      done := ebbkeep.store(target, statement, ARRAY[data], path);
      RETURN true;
    EXCEPTION WHEN OTHERS THEN
      IF NOT ebbkeep.lost_race(SQLSTATE) THEN RAISE; END IF;
    END;
  END IF;

  IF ebbkeep.defer(target, jsonb_build_array(data), path) THEN
    RETURN false;
  END IF;
  PERFORM ebbkeep.write_uncapped(target, jsonb_build_array(data), '{1}', path);
  RETURN true;
END $$;

CREATE OR REPLACE FUNCTION ebbkeep.rows_at(rows jsonb, places bigint[]) RETURNS jsonb LANGUAGE sql IMMUTABLE
RETURN (SELECT jsonb_agg(rows -> (place::integer - 1)) FROM unnest(places) place);

CREATE OR REPLACE FUNCTION ebbkeep.write_rows(target ebbkeep.targets, rows jsonb, path text, OUT written bigint, OUT queued bigint)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  cutoff timestamptz;
  moments timestamptz[];
  direct bigint[];
  late bigint[];
BEGIN
  -- A value from a table would otherwise be decompressed again for each of its elements.
  rows := rows #> '{}';
  PERFORM ebbkeep.require_rows(target.name, rows);
  written := 0;
  queued := 0;
  direct := ARRAY(SELECT generate_series(1, jsonb_array_length(rows)));
  IF target.queues AND direct <> '{}' THEN
    cutoff := ebbkeep.policy_cutoff(target.schema_name, target.table_name, target.time_unit);
    moments := ARRAY(SELECT ebbkeep.moment(data -> target.time_column, target.time_type, target.time_unit, target.time_zone)
                            + target.rounding FROM jsonb_array_elements(rows) data);
    late := ARRAY(SELECT place FROM unnest(moments) WITH ORDINALITY m (moment, place) WHERE moment < cutoff
                  UNION
                  SELECT unnest(ebbkeep.rows_behind(target, rows, moments)) WHERE (cutoff > ALL (moments)) IS NOT TRUE
                  ORDER BY 1);
  END IF;

  IF late <> '{}' THEN
    IF NOT ebbkeep.defer(target, ebbkeep.rows_at(rows, late), path) THEN
      written := cardinality(direct) - ebbkeep.write_uncapped(target, rows, direct, path);
      RETURN;
    END IF;
    queued := cardinality(late);
    direct := ARRAY(SELECT unnest(direct) EXCEPT SELECT unnest(late) ORDER BY 1);
  END IF;
  IF direct = '{}' THEN
    RETURN;
  END IF;

  BEGIN
    written := cardinality(direct) - ebbkeep.write_directly(target, rows, direct, path);
    RETURN;
  EXCEPTION WHEN OTHERS THEN
    IF cutoff IS NULL OR NOT ebbkeep.lost_race(SQLSTATE) THEN RAISE; END IF;
  END;
  IF ebbkeep.defer(target, ebbkeep.rows_at(rows, direct), path) THEN
    queued := jsonb_array_length(rows);
  ELSE
    written := cardinality(direct) - ebbkeep.write_uncapped(target, rows, direct, path);
  END IF;
END $$;

CREATE OR REPLACE FUNCTION ebbkeep.write("table" text, "row" jsonb, at timestamptz DEFAULT NULL) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  RETURN ebbkeep.write_row(ebbkeep.target("table"), "row", at, pg_catalog.current_setting('search_path'));
END $$;

CREATE OR REPLACE FUNCTION ebbkeep.write_many("table" text, rows jsonb, OUT written bigint, OUT queued bigint)
LANGUAGE plpgsql AS $$
BEGIN
  SELECT * INTO written, queued
  FROM ebbkeep.write_rows(ebbkeep.target("table"), rows, pg_catalog.current_setting('search_path'));
END $$;
