-- The only ways in which an application's role can change the queue. Each is a view whose `caller` column nobody may
-- set, so that its trigger, which runs with ebbkeep's rights, knows for certain whose rights to check.

-- Whether a role could itself insert or upsert rows that name these columns.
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

-- Whether the current role may know how many of a table's rows are queued.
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

-- Others may have queued the rows, so this takes the right to write every column. `retried` is NULL without it.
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
