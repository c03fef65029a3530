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
CREATE OR REPLACE FUNCTION ebbkeep.search_times(asked ebbkeep.time_lookups) RETURNS bigint[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  bound record;
  target ebbkeep.targets;
  places bigint[];
BEGIN
  -- Most writes end after this one query, whose plan is kept. No clock is a day away from UTC.
  SELECT queue, time_zone, queue <> 'ebbkeep.deferredwrites'::regclass OR EXISTS (
           SELECT FROM ebbkeep.deferredwrites
           WHERE status IN (0, 2) AND tablename = asked.name
             AND targetdate BETWEEN (SELECT min(m) AT TIME ZONE 'UTC' - interval '1 day' FROM unnest(asked.moments) m)
                                AND (SELECT max(m) AT TIME ZONE 'UTC' + interval '1 day' FROM unnest(asked.moments) m)) AS near
  INTO bound FROM ebbkeep.bound_queue;
  IF bound.near THEN
    target := ebbkeep.target(asked.name);
    PERFORM ebbkeep.require_writer(asked.caller, target, '{}');
    EXECUTE format(
      'SELECT array_agg(DISTINCT place) FROM unnest($1) WITH ORDINALITY m (moment, place),'
      ' unnest(ebbkeep.queue_marks(moment, $2, $3)) mark,'
      ' LATERAL (SELECT FROM %s WHERE status IN (0, 2) AND tablename = $4 AND targetdate = mark LIMIT 1) found', bound.queue)
    INTO places USING asked.moments, bound.time_zone, target.time_zone, target.name;
  END IF;
  RETURN places;
END $$;

-- Gives the `id`, `status` and key (as `data`) of queued rows, to a role that may read the table's keys. It gives those
-- in the seconds of `moments`, or any when that is NULL; and of each status at most `most`, unless that is NULL.
CREATE OR REPLACE VIEW ebbkeep.key_lookups AS
SELECT NULL::name AS caller, NULL::text AS name, NULL::timestamptz[] AS moments, NULL::integer AS most, NULL::jsonb AS keys
WHERE false;
ALTER VIEW ebbkeep.key_lookups ALTER caller SET DEFAULT current_user;

-- SQL for the key of q.data as a JSON object, which means the same in every time zone.
CREATE OR REPLACE FUNCTION ebbkeep.key_json_sql(target ebbkeep.targets) RETURNS text LANGUAGE sql STABLE
RETURN (SELECT format('pg_catalog.jsonb_build_object(%s)', string_agg(format(
                 CASE WHEN key = (target).time_column AND (target).time_type = 'timestamptz'::regtype
                      THEN '%1$L, ebbkeep.try_moment(q.data -> %1$L::text, %2$s, NULL, NULL)'
                      ELSE '%1$L, q.data -> %1$L::text' END, key, (target).time_type), ', '))
        FROM jsonb_array_elements_text((target).conflict) key);

CREATE OR REPLACE FUNCTION ebbkeep.search_keys(asked ebbkeep.key_lookups) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off SET TimeZone = 'UTC' AS $$
DECLARE
  target ebbkeep.targets;
  bound ebbkeep.bound_queue := (SELECT b FROM ebbkeep.bound_queue b);
  keys jsonb;
BEGIN
  -- Most writes end here, without planning a query.
  IF bound.queue = 'ebbkeep.deferredwrites'::regclass
     AND NOT EXISTS (SELECT FROM ebbkeep.deferredwrites WHERE status IN (0, 2) AND tablename = asked.name) THEN
    RETURN NULL;
  END IF;
  target := ebbkeep.target(asked.name);
  PERFORM ebbkeep.require_writer(asked.caller, target, '{}'), set_config('TimeZone', bound.time_zone, true);
  EXECUTE format($sql$
    SELECT jsonb_agg(jsonb_build_object('id', id, 'status', wanted, 'data', %s))
    FROM unnest('{0,2}'::smallint[]) wanted,
         (SELECT DISTINCT unnest(ebbkeep.queue_marks(moment, $2, $3)) FROM unnest(coalesce($1, ARRAY[NULL::timestamptz])) moment) m (mark),
         LATERAL (SELECT id, ebbkeep.try_cast(data::text, NULL::jsonb) AS data FROM %s
                  WHERE status = wanted AND tablename = $4 AND ($1 IS NULL OR targetdate = mark) LIMIT $5) q$sql$,
    ebbkeep.key_json_sql(target), bound.queue)
  INTO keys USING asked.moments, bound.time_zone, target.time_zone, target.name, asked.most;
  RETURN keys;
END $$;

-- Whether the transaction's statements all share its first snapshot.
CREATE OR REPLACE FUNCTION ebbkeep.keeps_snapshot() RETURNS boolean LANGUAGE sql STABLE
RETURN current_setting('transaction_isolation') IN ('repeatable read', 'serializable');

-- Repeats a lookup among the rows that have committed by now, which such a transaction does not otherwise see. PostgreSQL
-- runs a foreign key's cascade in a new snapshot at every isolation level, and a STABLE function reads in the snapshot of
-- the statement that calls it. So the search is made by a STABLE trigger on a cascade, with a setting to carry the
-- question and the answer, which is a JSON array or null. Nothing here reads what another search writes, so no
-- SERIALIZABLE transaction fails for it.
CREATE OR REPLACE FUNCTION ebbkeep.search_latest(asked jsonb) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
  made tid;
  answer jsonb;
BEGIN
  PERFORM set_config('ebbkeep.search', asked::text, true);
  INSERT INTO ebbkeep.searches DEFAULT VALUES RETURNING ctid INTO made;
  DELETE FROM ebbkeep.searches WHERE ctid = made;
  answer := nullif(current_setting('ebbkeep.search'), '');
  PERFORM set_config('ebbkeep.search', '', true);
  RETURN answer;
END $$;

CREATE OR REPLACE FUNCTION ebbkeep.answer_search() RETURNS trigger
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  asked constant jsonb := nullif(current_setting('ebbkeep.search', true), '');
  answer jsonb;
BEGIN
  IF asked ? 'places' THEN
    answer := to_jsonb(ebbkeep.search_times(jsonb_populate_record(NULL::ebbkeep.time_lookups, asked)));
  ELSIF asked ? 'keys' THEN
    answer := ebbkeep.search_keys(jsonb_populate_record(NULL::ebbkeep.key_lookups, asked));
  END IF;
  PERFORM set_config('ebbkeep.search', coalesce(answer::text, ''), true);
  RETURN NULL;
END $$;
CREATE OR REPLACE TRIGGER answer_search BEFORE DELETE ON ebbkeep.search_cascades EXECUTE FUNCTION ebbkeep.answer_search();

-- Rows in the transaction's own snapshot count too, here and below. If a drain has written one since, a direct write of
-- its key would fail to serialize.
CREATE OR REPLACE FUNCTION ebbkeep.look_up_times() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  NEW.places := ebbkeep.search_times(NEW);
  IF ebbkeep.keeps_snapshot() THEN
    SELECT array_agg(place ORDER BY place) INTO NEW.places
    FROM (SELECT unnest(NEW.places) UNION SELECT jsonb_array_elements(ebbkeep.search_latest(to_jsonb(NEW)))::bigint) u (place);
  END IF;
  RETURN NEW;
END $$;
CREATE OR REPLACE TRIGGER look_up_times INSTEAD OF INSERT ON ebbkeep.time_lookups
FOR EACH ROW EXECUTE FUNCTION ebbkeep.look_up_times();

CREATE OR REPLACE FUNCTION ebbkeep.look_up_keys() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  asked constant jsonb := to_jsonb(NEW);
BEGIN
  NEW.keys := ebbkeep.search_keys(NEW);
  IF ebbkeep.keeps_snapshot() THEN
    SELECT jsonb_agg(entry) INTO NEW.keys
    FROM (SELECT jsonb_array_elements(NEW.keys) UNION SELECT jsonb_array_elements(ebbkeep.search_latest(asked))) u (entry);
  END IF;
  RETURN NEW;
END $$;
CREATE OR REPLACE TRIGGER look_up_keys INSTEAD OF INSERT ON ebbkeep.key_lookups
FOR EACH ROW EXECUTE FUNCTION ebbkeep.look_up_keys();

-- Marks the failed rows whose key a later row has written. `written` is a statement that returns those rows, each with
-- an id that is above the ids of the rows that it follows. Grouping, unlike a join, stays linear whatever the planner
-- guesses about either side.
CREATE OR REPLACE FUNCTION ebbkeep.mark_superseded(target ebbkeep.targets, queue regclass, written text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  careful boolean;
  key record;
BEGIN
  FOREACH careful IN ARRAY '{false,true}'::boolean[] LOOP
    key := ebbkeep.keys_sql(target, careful);
    BEGIN
      EXECUTE format($sql$
        WITH written (id, data) AS (%2$s)
        UPDATE %1$s SET errormessage = concat('superseded by a later write of its key; it had failed with: ', errormessage)
        WHERE status + 0 = 2 AND NOT starts_with(coalesce(errormessage, ''), 'superseded ') AND id = ANY (ARRAY(
          SELECT id
          FROM (SELECT unnest(array_agg(id) FILTER (WHERE failed)) AS id, max(id) FILTER (WHERE NOT failed) AS latest
                FROM (SELECT q.id, true, %3$s
                      FROM (SELECT id, %5$s FROM %1$s WHERE status = 2 AND tablename = $1 OFFSET 0) q (id, data)
                      UNION ALL
                      SELECT q.id, false, %3$s FROM written q
                      OFFSET 0) keyed (id, failed, %4$s)
                WHERE ROW(%4$s) IS NOT NULL
                GROUP BY %4$s HAVING bool_or(failed)) clashes
          WHERE id < latest))$sql$,
        queue, written, coalesce(key.list, 'NULL::integer'), coalesce(key.names, 'no_key'),
        CASE WHEN careful THEN 'ebbkeep.try_cast(data::text, NULL::jsonb)' ELSE 'data::jsonb' END)
      USING target.name;
      RETURN;
    EXCEPTION WHEN OTHERS THEN
      IF careful OR SQLSTATE IN ('55P03', '40P01', '40001') THEN RAISE; END IF;
    END;
  END LOOP;
END $$;

-- Marks the failed rows that a table's written keys supersede, and removes those keys.
CREATE OR REPLACE FUNCTION ebbkeep.apply_written_keys(target ebbkeep.targets) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC' SET work_mem = '64MB' AS $$
BEGIN
  PERFORM set_config('TimeZone', time_zone, true) FROM ebbkeep.bound_queue;
  PERFORM ebbkeep.mark_superseded(target, queue, 'DELETE FROM ebbkeep.written_keys WHERE name = $1 RETURNING before_id, data')
  FROM ebbkeep.bound_queue WHERE EXISTS (SELECT FROM ebbkeep.written_keys WHERE name = target.name);
END $$;

-- Whether a table may have failed rows that the lookups miss. They read 1,000 at most, and go by `targetdate`, which may
-- be wrong in a row that an application's own drain failed.
CREATE OR REPLACE FUNCTION ebbkeep.lookups_miss_failed_rows(wanted text) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  bound record;
BEGIN
  SELECT queue, queue = 'ebbkeep.deferredwrites'::regclass AS own,
         EXISTS (SELECT FROM ebbkeep.deferredwrites WHERE status = 2 AND tablename = wanted OFFSET 1000) AS missed
  INTO bound FROM ebbkeep.bound_queue;
  IF NOT bound.own THEN
    EXECUTE format('SELECT EXISTS (SELECT FROM %s WHERE status = 2 AND tablename = $1)', bound.queue)
    INTO bound.missed USING wanted;
  END IF;
  RETURN bound.missed;
END $$;

-- Takes rows of the same columns that were written directly, and keeps their keys if a lookup may have missed a failed row.
CREATE OR REPLACE VIEW ebbkeep.direct_writes AS SELECT NULL::name AS caller, NULL::text AS name, NULL::jsonb[] AS rows WHERE false;
ALTER VIEW ebbkeep.direct_writes ALTER caller SET DEFAULT current_user;

CREATE OR REPLACE FUNCTION ebbkeep.keep_keys() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  target ebbkeep.targets;
  queue regclass;
BEGIN
  IF ebbkeep.lookups_miss_failed_rows(NEW.name) THEN
    target := ebbkeep.target(NEW.name);
    queue := (SELECT b.queue FROM ebbkeep.bound_queue b);
    PERFORM ebbkeep.require_writer(NEW.caller, target, ARRAY(SELECT jsonb_object_keys(NEW.rows[1])));
    -- The sequence is ahead of the rows that this transaction's snapshot does not show, too.
    EXECUTE format('INSERT INTO ebbkeep.written_keys (name, before_id, data)'
                   ' SELECT $1, (SELECT greatest(max(id) + 1, nextval($2)) FROM %s), %s FROM unnest($3) q (data)',
                   queue, ebbkeep.key_json_sql(target))
    USING target.name, pg_get_serial_sequence(queue::text, 'id')::regclass, NEW.rows;
  END IF;
  RETURN NEW;
END $$;
CREATE OR REPLACE TRIGGER keep_keys INSTEAD OF INSERT ON ebbkeep.direct_writes FOR EACH ROW EXECUTE FUNCTION ebbkeep.keep_keys();

-- Marks failed rows as superseded by a direct write that sets the `given` columns.
CREATE OR REPLACE VIEW ebbkeep.supersessions AS
SELECT NULL::name AS caller, NULL::text AS name, NULL::text[] AS given, NULL::bigint[] AS ids WHERE false;
ALTER VIEW ebbkeep.supersessions ALTER caller SET DEFAULT current_user;

CREATE OR REPLACE FUNCTION ebbkeep.supersede() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  target ebbkeep.targets := ebbkeep.target(NEW.name);
  queue regclass := (SELECT b.queue FROM ebbkeep.bound_queue b);
  seen boolean;
BEGIN
  PERFORM ebbkeep.require_writer(NEW.caller, target, NEW.given);
  IF ebbkeep.keeps_snapshot() THEN
    EXECUTE format('SELECT $1 <@ ARRAY(SELECT id::bigint FROM %s WHERE id = ANY ($1) AND status + 0 = 2)', queue)
    INTO seen USING NEW.ids;
    IF NOT seen THEN
      RAISE serialization_failure USING MESSAGE =
        format('%s: could not serialize access due to a concurrent queued write of this key', target.name);
    END IF;
  END IF;
  EXECUTE format($sql$
    UPDATE %s SET errormessage = concat('superseded by a later write of its key; it had failed with: ', errormessage)
    WHERE id = ANY ($1) AND tablename = $2 AND status = 2 AND NOT starts_with(coalesce(errormessage, ''), 'superseded ')$sql$,
    queue)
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
    IF ebbkeep.keeps_snapshot() AND ebbkeep.lookups_miss_failed_rows(NEW.name) THEN
      RAISE invalid_transaction_state USING MESSAGE =
        format('%s: this transaction cannot see which failed rows are superseded by now; retry them under READ COMMITTED',
               NEW.name);
    END IF;
    INSERT INTO ebbkeep.retry_counts AS r VALUES (NEW.name, 1) ON CONFLICT (name) DO UPDATE SET retries = r.retries + 1;
    PERFORM ebbkeep.apply_written_keys(ebbkeep.declared_target(NEW.name));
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
GRANT INSERT (name, rows) ON ebbkeep.direct_writes TO PUBLIC;
GRANT INSERT (name, given, ids) ON ebbkeep.supersessions TO PUBLIC;
GRANT INSERT (name), SELECT (retried) ON ebbkeep.retries TO PUBLIC;
