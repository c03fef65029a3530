-- The only ways in which an application's role can reach the queue. Each is a view whose `caller` column nobody may
-- set, so that its trigger, which runs with ebbkeep's rights, knows for certain whose rights to check.

CREATE OR REPLACE VIEW ebbkeep.bound_queue AS
SELECT coalesce(to_regclass(queue), to_regclass(successor), 'ebbkeep.deferredwrites'::regclass) AS queue, time_zone
FROM ebbkeep.queue_binding;

-- The values of `targetdate` under which a row for this time may have been queued.
CREATE OR REPLACE FUNCTION ebbkeep.queue_marks(moment timestamptz, queue_zone text, column_zone text) RETURNS timestamp[]
LANGUAGE sql STABLE
RETURN ARRAY[date_trunc('second', moment AT TIME ZONE 'UTC'), date_trunc('second', moment AT TIME ZONE queue_zone),
             date_trunc('second', moment AT TIME ZONE column_zone)];

-- Whether a role could itself insert or upsert rows that have these keys.
CREATE OR REPLACE FUNCTION ebbkeep.may_write(who name, target ebbkeep.targets, given text[]) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN has_schema_privilege(who, target.schema_name, 'USAGE')
     AND has_any_column_privilege(who, target.relation, 'INSERT')
     AND NOT EXISTS (
       SELECT FROM ebbkeep.columns
       WHERE relation = target.relation
         AND (name = ANY (given) AND NOT has_column_privilege(who, relation, number, 'INSERT')
              OR target.conflict ? name AND NOT has_column_privilege(who, relation, number, 'SELECT')
              OR name = ANY (given) AND 'ebbkeep: default ' || name <> ALL (given) AND target.conflict <> '[]'
                 AND NOT target.conflict ? name AND coalesce(target.conflict_update ? name, true)
                 AND NOT (has_column_privilege(who, relation, number, 'UPDATE')
                          AND has_column_privilege(who, relation, number, 'SELECT'))));
END $$;

CREATE OR REPLACE FUNCTION ebbkeep.require_writer(who name, target ebbkeep.targets, given text[]) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF NOT (target.queues AND ebbkeep.may_write(who, target, given)) THEN
    RAISE insufficient_privilege USING MESSAGE = format('permission denied for table %s', target.name);
  END IF;
END $$;

CREATE OR REPLACE FUNCTION ebbkeep.require_rows(name text, rows jsonb) RETURNS void LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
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

CREATE OR REPLACE FUNCTION ebbkeep.named_columns(rows jsonb) RETURNS text[] LANGUAGE plpgsql IMMUTABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN ARRAY(SELECT DISTINCT jsonb_object_keys(data) FROM jsonb_array_elements(rows) data);
END $$;

-- Queues rows.
CREATE OR REPLACE VIEW ebbkeep.intake AS SELECT NULL::name AS caller, NULL::text AS name, NULL::jsonb AS rows WHERE false;
ALTER VIEW ebbkeep.intake ALTER caller SET DEFAULT current_user;

CREATE OR REPLACE FUNCTION ebbkeep.take_in() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  target ebbkeep.targets := ebbkeep.target(NEW.name);
  bound ebbkeep.bound_queue := (SELECT b FROM ebbkeep.bound_queue b);
BEGIN
  PERFORM ebbkeep.require_rows(target.name, NEW.rows);
  -- A drain writes as the table's owner. Nobody else may have a trigger or a default run under that name.
  IF NOT (pg_has_role(NEW.caller, target.owner, 'USAGE') OR has_table_privilege(NEW.caller, bound.queue, 'INSERT')) THEN
    target.queues := target.queues AND NOT ebbkeep.needs_writer(target) AND NOT EXISTS (
      SELECT FROM jsonb_array_elements(NEW.rows) data WHERE NOT data ?& (SELECT ebbkeep.session_defaults(target)));
  END IF;
  PERFORM ebbkeep.require_writer(NEW.caller, target, ebbkeep.named_columns(NEW.rows));
  EXECUTE format(
    'INSERT INTO %s (tablename, createdat, data, targetdate) SELECT $1, now() AT TIME ZONE $2, data || $3,'
    ' date_trunc(''second'', coalesce(ebbkeep.moment(data -> $4, $5, $6, $7) + $8, now()) AT TIME ZONE ''UTC'')'
    ' FROM jsonb_array_elements($9) data', bound.queue)
  USING target.name, bound.time_zone,
        CASE WHEN starts_with(bound.queue::text, 'ebbkeep.') THEN '{}' ELSE '{"ebbkeep: typed": true}' END::jsonb,
        target.time_column, target.time_type, target.time_unit, target.time_zone, target.rounding, NEW.rows;
  RETURN NEW;
END $$;
CREATE OR REPLACE TRIGGER take_in INSTEAD OF INSERT ON ebbkeep.intake FOR EACH ROW EXECUTE FUNCTION ebbkeep.take_in();

-- Tells for which of `moments` a pending or failed row is queued in the same second, by their places in the array.
CREATE OR REPLACE VIEW ebbkeep.time_lookups AS
SELECT NULL::name AS caller, NULL::text AS name, NULL::timestamptz[] AS moments, NULL::bigint[] AS places WHERE false;
ALTER VIEW ebbkeep.time_lookups ALTER caller SET DEFAULT current_user;

-- The queue grows and empties faster than its statistics follow, so the planner is given no choice but the index. The
-- cost that it then puts on reading the binding would start the JIT compiler.
CREATE OR REPLACE FUNCTION ebbkeep.look_up_times() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  bound record;
  target ebbkeep.targets;
BEGIN
  -- Most writes end after this one query, whose plan is kept. No clock is a day away from UTC.
  SELECT queue, time_zone, queue <> 'ebbkeep.deferredwrites'::regclass OR EXISTS (
           SELECT FROM ebbkeep.deferredwrites
           WHERE status IN (0, 2) AND tablename = NEW.name
             AND targetdate BETWEEN (SELECT min(m) AT TIME ZONE 'UTC' - interval '1 day' FROM unnest(NEW.moments) m)
                                AND (SELECT max(m) AT TIME ZONE 'UTC' + interval '1 day' FROM unnest(NEW.moments) m)) AS near
  INTO bound FROM ebbkeep.bound_queue;
  IF bound.near THEN
    target := ebbkeep.target(NEW.name);
    PERFORM ebbkeep.require_writer(NEW.caller, target, '{}');
    EXECUTE format(
      'SELECT array_agg(DISTINCT place) FROM unnest($1) WITH ORDINALITY m (moment, place),'
      ' unnest(ebbkeep.queue_marks(moment, $2, $3)) mark,'
      ' LATERAL (SELECT FROM %s WHERE status IN (0, 2) AND tablename = $4 AND targetdate = mark LIMIT 1) found', bound.queue)
    INTO NEW.places USING NEW.moments, bound.time_zone, target.time_zone, target.name;
  END IF;
  RETURN NEW;
END $$;
CREATE OR REPLACE TRIGGER look_up_times INSTEAD OF INSERT ON ebbkeep.time_lookups
FOR EACH ROW EXECUTE FUNCTION ebbkeep.look_up_times();

-- Gives the `id`, `status` and key (as `data`) of queued rows, to a role that may read the table's keys. It gives those
-- in the seconds of `moments`, or any when that is NULL; and of each status at most `most`, unless that is NULL.
CREATE OR REPLACE VIEW ebbkeep.key_lookups AS
SELECT NULL::name AS caller, NULL::text AS name, NULL::timestamptz[] AS moments, NULL::integer AS most, NULL::jsonb AS keys
WHERE false;
ALTER VIEW ebbkeep.key_lookups ALTER caller SET DEFAULT current_user;

CREATE OR REPLACE FUNCTION ebbkeep.look_up_keys() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off SET TimeZone = 'UTC' AS $$
DECLARE
  target ebbkeep.targets;
  bound ebbkeep.bound_queue := (SELECT b FROM ebbkeep.bound_queue b);
BEGIN
  -- Most writes end here, without planning a query.
  IF bound.queue = 'ebbkeep.deferredwrites'::regclass
     AND NOT EXISTS (SELECT FROM ebbkeep.deferredwrites WHERE status IN (0, 2) AND tablename = NEW.name) THEN
    RETURN NEW;
  END IF;
  target := ebbkeep.target(NEW.name);
  PERFORM ebbkeep.require_writer(NEW.caller, target, '{}'), set_config('TimeZone', bound.time_zone, true);
  EXECUTE format($sql$
    SELECT jsonb_agg(jsonb_build_object('id', id, 'status', wanted, 'data', (
             SELECT jsonb_object_agg(key, CASE WHEN key = $1 AND $2 = 'timestamptz'::regtype
                                               THEN to_jsonb(ebbkeep.try_moment(data -> key, $2, NULL, NULL))
                                               ELSE data -> key END)
             FROM jsonb_array_elements_text($3) key)))
    FROM unnest('{0,2}'::smallint[]) wanted,
         (SELECT DISTINCT unnest(ebbkeep.queue_marks(moment, $5, $6)) FROM unnest(coalesce($4, '{NULL}')) moment) m (mark),
         LATERAL (SELECT id, ebbkeep.try_cast(data::text, NULL::jsonb) AS data FROM %s
                  WHERE status = wanted AND tablename = $7 AND ($4 IS NULL OR targetdate = mark) LIMIT $8) q$sql$,
    bound.queue)
  INTO NEW.keys USING target.time_column, target.time_type, target.conflict, NEW.moments, bound.time_zone,
                      target.time_zone, target.name, NEW.most;
  RETURN NEW;
END $$;
CREATE OR REPLACE TRIGGER look_up_keys INSTEAD OF INSERT ON ebbkeep.key_lookups
FOR EACH ROW EXECUTE FUNCTION ebbkeep.look_up_keys();

-- Marks failed rows as superseded by a direct write that sets the `given` columns.
CREATE OR REPLACE VIEW ebbkeep.supersessions AS
SELECT NULL::name AS caller, NULL::text AS name, NULL::text[] AS given, NULL::bigint[] AS ids WHERE false;
ALTER VIEW ebbkeep.supersessions ALTER caller SET DEFAULT current_user;

CREATE OR REPLACE FUNCTION ebbkeep.supersede() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  target ebbkeep.targets := ebbkeep.target(NEW.name);
BEGIN
  PERFORM ebbkeep.require_writer(NEW.caller, target, NEW.given);
  EXECUTE format($sql$
    UPDATE %s SET errormessage = concat('superseded by a later write of its key; it had failed with: ', errormessage)
    WHERE id = ANY ($1) AND tablename = $2 AND status = 2 AND NOT starts_with(coalesce(errormessage, ''), 'superseded ')$sql$,
    (SELECT queue FROM ebbkeep.bound_queue))
  USING NEW.ids, target.name;
  RETURN NEW;
END $$;
CREATE OR REPLACE TRIGGER supersede INSTEAD OF INSERT ON ebbkeep.supersessions
FOR EACH ROW EXECUTE FUNCTION ebbkeep.supersede();

-- Makes failed rows pending again.
CREATE OR REPLACE VIEW ebbkeep.retries AS SELECT NULL::name AS caller, NULL::text AS name, NULL::bigint AS retried WHERE false;
ALTER VIEW ebbkeep.retries ALTER caller SET DEFAULT current_user;

-- Others may have queued the rows, so this takes the right to write every column. `retried` is NULL without it.
CREATE OR REPLACE FUNCTION ebbkeep.put_back() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF has_table_privilege(NEW.caller, 'ebbkeep.deferredwrites', 'UPDATE') OR EXISTS (
    SELECT FROM ebbkeep.targets t WHERE t.name = NEW.name AND t.queues
      AND ebbkeep.may_write(NEW.caller, t, ARRAY(SELECT name FROM ebbkeep.columns c WHERE c.relation = t.relation)))
  THEN
    INSERT INTO ebbkeep.retry_counts AS r VALUES (NEW.name, 1) ON CONFLICT (name) DO UPDATE SET retries = r.retries + 1;
    EXECUTE format($sql$
      UPDATE %s SET status = 0, processedat = NULL, errormessage = NULL
      WHERE status = 2 AND tablename = $1 AND NOT starts_with(coalesce(errormessage, ''), 'superseded ')$sql$,
      (SELECT queue FROM ebbkeep.bound_queue))
    USING NEW.name;
    GET DIAGNOSTICS NEW.retried = ROW_COUNT;
  END IF;
  RETURN NEW;
END $$;
CREATE OR REPLACE TRIGGER put_back INSTEAD OF INSERT ON ebbkeep.retries FOR EACH ROW EXECUTE FUNCTION ebbkeep.put_back();

-- Counts one table's rows of a status, or every table's. Counting must work in a read-only transaction, where a view
-- cannot be inserted into, so this checks the rights of the session's role.
CREATE OR REPLACE FUNCTION ebbkeep.count_queue(wanted text, with_status integer) RETURNS TABLE (name text, rows bigint)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN QUERY EXECUTE format($sql$
    SELECT * FROM (SELECT tablename::text, count(*) FROM %s WHERE status = $1 AND ($2 IS NULL OR tablename = $2)
                   GROUP BY tablename OFFSET 0) counted
    WHERE has_table_privilege($3, 'ebbkeep.deferredwrites', 'SELECT')
       OR EXISTS (SELECT FROM ebbkeep.targets
                  WHERE name = tablename AND has_any_column_privilege($3, relation, 'SELECT, INSERT'))$sql$,
    (SELECT queue FROM ebbkeep.bound_queue))
  USING with_status, wanted, coalesce(nullif(current_setting('role'), 'none')::name, session_user);
END $$;

GRANT EXECUTE ON FUNCTION ebbkeep.count_queue(text, integer) TO PUBLIC;
GRANT INSERT (name, rows) ON ebbkeep.intake TO PUBLIC;
GRANT INSERT (name, moments), SELECT (places) ON ebbkeep.time_lookups TO PUBLIC;
GRANT INSERT (name, moments, most), SELECT (keys) ON ebbkeep.key_lookups TO PUBLIC;
GRANT INSERT (name, given, ids) ON ebbkeep.supersessions TO PUBLIC;
GRANT INSERT (name), SELECT (retried) ON ebbkeep.retries TO PUBLIC;
