-- What applications call. All of it runs with the caller's rights. The views queued and queue_counts, and the function
-- queue_marks, depend on `queue.table`: see queue/bind.sql.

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

-- A value as text that every session reads back the same.
CREATE OR REPLACE FUNCTION ebbkeep.portable(value anyelement) RETURNS jsonb LANGUAGE sql STABLE
SET DateStyle = 'ISO' SET IntervalStyle = 'iso_8601' SET extra_float_digits = 3 AS $$
  SELECT to_jsonb(value::text)
$$;

-- Reads the rows now, so that the caller hears of a bad value, and its zone and date style decide what a time means.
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

-- Whether an error is what a write meets when compression gets to its chunk first. Under a stricter isolation level,
-- a serialization failure is the caller's to handle.
CREATE OR REPLACE FUNCTION ebbkeep.lost_race(state text) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT state IN ('55P03', '40P01', '53400')
      OR state = '40001' AND current_setting('transaction_isolation') = 'read committed'
$$;

-- Whether a row is queued for the same time. Failed rows count, so that the drain can note them as superseded. The
-- queue grows and empties faster than its statistics follow, so the planner is given no choice: it would keep a list of
-- times out of the index condition.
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
    -- A time that needs no converting is read like any other column, which is quicker to plan.
    IF jsonb_typeof("row" -> target.time_column) = 'string' AND target.time_zone IS NULL THEN
      plain.time_type := NULL;
    END IF;
    statement := ebbkeep.upsert_sql(plain, ARRAY(SELECT jsonb_object_keys("row")), '(SELECT 1, $1) q (id, data)');
    -- An exception block costs a subtransaction, so it is entered only where there can be a race.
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
  -- A value from a table would otherwise be decompressed again for each of its elements.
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
