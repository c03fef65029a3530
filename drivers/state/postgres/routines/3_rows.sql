-- How a JSON row becomes a table row. `write`, `write_many` and the drain all build their statements here, which is
-- why a row ends the same whichever way it goes. A `source` is a FROM item named q, with the columns id and data.
--
-- A queued row may carry notes: keys that start with `ebbkeep: `.
--   `ebbkeep: default COLUMN`  The column's value is its default, so it is inserted and never updates a stored row.
--   `ebbkeep: typed`           ebbkeep put this row in an application's queue, where other rows hold JSON as text.

CREATE OR REPLACE FUNCTION ebbkeep.as_instant(value jsonb) RETURNS timestamptz LANGUAGE sql STABLE
RETURN CASE WHEN jsonb_typeof(value) = 'number' THEN to_timestamp(value::float8) ELSE (value #>> '{}')::timestamptz END;

-- A time with an offset is moved to the column's declared zone. Without one it is read as INSERT would read it.
CREATE OR REPLACE FUNCTION ebbkeep.as_wall_time(value jsonb, zone text) RETURNS timestamp LANGUAGE sql STABLE
RETURN CASE WHEN jsonb_typeof(value) = 'number'
              OR zone IS NOT NULL AND value #>> '{}' ~* ':[0-9.]+ ?(Z|UTC|[+-][0-9:]+)$'
            THEN ebbkeep.as_instant(value) AT TIME ZONE coalesce(zone, 'UTC')
            ELSE (value #>> '{}')::timestamp END;

CREATE OR REPLACE FUNCTION ebbkeep.ticks_per_second(unit text) RETURNS float8 LANGUAGE sql IMMUTABLE
RETURN CASE unit WHEN 's' THEN 1 WHEN 'ms' THEN 1e3 WHEN 'us' THEN 1e6 WHEN 'ns' THEN 1e9 END::float8;

-- The instant that a value of the time column stands for.
CREATE OR REPLACE FUNCTION ebbkeep.moment(value jsonb, time_type oid, unit text, zone text) RETURNS timestamptz
LANGUAGE sql STABLE
RETURN CASE WHEN time_type = 'timestamptz'::regtype THEN ebbkeep.as_instant(value)
            WHEN time_type = 'timestamp'::regtype
            THEN ebbkeep.as_wall_time(value, zone) AT TIME ZONE coalesce(zone, 'UTC')
            WHEN time_type = 'date'::regtype
            THEN date_trunc('day', ebbkeep.as_wall_time(value, zone)) AT TIME ZONE coalesce(zone, 'UTC')
            ELSE to_timestamp((value #>> '{}')::float8 / ebbkeep.ticks_per_second(unit)) END;

-- This and the next give NULL for a value that cannot be read.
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
EXCEPTION WHEN OTHERS THEN  -- A type's input function may raise any code.
  result := NULL;
END $$;

-- Why a value is not an acceptable row; NULL when it is.
CREATE OR REPLACE FUNCTION ebbkeep.flaw(data jsonb) RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN jsonb_typeof(data) IS DISTINCT FROM 'object' THEN 'a row must be a JSON object'
            WHEN data @? 'strict $.**{64} ? (@.type() == "object" || @.type() == "array")'
            THEN 'a row may be nested 64 levels deep at most'
            WHEN pg_column_size(data) > 16777216 AND octet_length(data::text) > 16777216
            THEN 'a row may hold 16 MiB at most' END;

-- SQL for the time column's value in q.data; NULL for an epoch, which is read like any other column.
CREATE OR REPLACE FUNCTION ebbkeep.time_sql(time_column text, time_type oid, zone text) RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN time_type = 'timestamptz'::regtype THEN format(
              '(CASE pg_catalog.jsonb_typeof(q.data -> %1$L::text) WHEN ''string'' THEN (q.data ->> %1$L::text)::pg_catalog.timestamptz'
              ' ELSE ebbkeep.as_instant(q.data -> %1$L::text) END)', time_column)
            WHEN time_type IN ('timestamp'::regtype, 'date'::regtype)
            THEN format('ebbkeep.as_wall_time(q.data -> %L::text, %L)', time_column, zone) END;

-- SQL for a type's own equality operator. An extension's is outside pg_catalog, and without it citext compares as text.
CREATE OR REPLACE FUNCTION ebbkeep.equals_sql(type_id oid) RETURNS text LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  home regnamespace;
BEGIN
  IF type_id >= 16384 THEN
    SELECT oprnamespace INTO home FROM pg_operator JOIN pg_type t ON t.oid = oprleft AND typnamespace = oprnamespace
    WHERE oprname = '=' AND oprleft = type_id AND oprright = type_id;
  END IF;
  RETURN format('OPERATOR(%s.=)', coalesce(home::text, 'pg_catalog'));
END $$;

-- SQL for a key column's value in q.data. When `careful`, a value that cannot be read is NULL rather than an error.
CREATE OR REPLACE FUNCTION ebbkeep.key_sql(target ebbkeep.targets, key text, careful boolean) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  c record;
  value text := CASE WHEN key = target.time_column THEN ebbkeep.time_sql(key, target.time_type, target.time_zone) END;
  as_text text := format('q.data ->> %L::text', key);
BEGIN
  SELECT type, type_id, loose_collation, (SELECT typcategory FROM pg_type WHERE oid = type_id) AS category INTO c
  FROM ebbkeep.columns WHERE relation = target.relation AND name = key;
  IF NOT FOUND THEN
    RAISE invalid_column_reference USING MESSAGE =
      format('%s: it has no column "%s"; correct its declaration', target.name, key);
  ELSIF NOT careful AND (c.category IN ('A', 'C') OR c.type_id = 'jsonb'::regtype) THEN
    value := format('(SELECT r.%1$I FROM pg_catalog.jsonb_to_record(q.data) r (%1$I %2$s))', key, c.type);
  ELSIF NOT careful THEN
    value := format('(%s)::%s', coalesce(value, as_text), c.type);
  ELSIF value IS NOT NULL THEN
    value := format('CASE WHEN ebbkeep.try_moment(q.data -> %L::text, %s, NULL, %L) IS NOT NULL THEN (%s)::%s END',
                    key, target.time_type, target.time_zone, value, c.type);
  ELSE
    IF c.category = 'A' THEN
      as_text := format('CASE pg_catalog.jsonb_typeof(q.data -> %1$L::text) WHEN ''array'' THEN ARRAY(SELECT'
                        ' pg_catalog.jsonb_array_elements_text(q.data -> %1$L::text))::text ELSE %2$s END', key, as_text);
    END IF;
    -- Of the type modifiers, only a numeric's can make a cast fail.
    value := format('ebbkeep.try_cast(%s, NULL::%s)::%s', as_text, c.type,
                    CASE WHEN c.type_id = 'numeric'::regtype THEN 'numeric' ELSE c.type END);
  END IF;
  RETURN concat('(', value, ' COLLATE ' || c.loose_collation, ')');
END $$;

-- The same for each of a JSON array of columns, with its equality operator.
CREATE OR REPLACE FUNCTION ebbkeep.columns_sql(target ebbkeep.targets, names jsonb, careful boolean)
RETURNS TABLE (value text, equals text) LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  wanted text;
BEGIN
  FOR wanted IN SELECT jsonb_array_elements_text(names) LOOP
    value := ebbkeep.key_sql(target, wanted, careful);
    equals := ebbkeep.equals_sql((SELECT type_id FROM ebbkeep.columns WHERE relation = target.relation AND name = wanted));
    RETURN NEXT;
  END LOOP;
END $$;

-- SQL for the key of q.data: a select list that calls its columns k1, k2 and so on; and those names.
CREATE OR REPLACE FUNCTION ebbkeep.keys_sql(target ebbkeep.targets, careful boolean, OUT list text, OUT names text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
  SELECT string_agg(format('%s AS k%s', ebbkeep.key_sql(target, key, careful), place), ', '), string_agg('k' || place, ', ')
  FROM jsonb_array_elements_text(target.conflict) WITH ORDINALITY k (key, place)
$$;

-- Whether a row's result can depend on rows with other keys: through a second unique key, a key to the table itself or
-- a trigger. No row may then overtake another.
CREATE OR REPLACE FUNCTION ebbkeep.rows_interact(target ebbkeep.targets) RETURNS boolean LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN (SELECT count(*) FROM pg_index WHERE indrelid = target.relation AND (indisunique OR indisexclusion))
           > least(jsonb_array_length(target.conflict), 1)
      OR EXISTS (SELECT FROM pg_constraint WHERE conrelid = target.relation AND confrelid = conrelid)
      OR EXISTS (SELECT FROM ebbkeep.write_triggers(target));
END $$;

-- Whether rows with different keys end the same in any order. A sequence would give them other numbers.
CREATE OR REPLACE FUNCTION ebbkeep.may_reorder_rows(target ebbkeep.targets) RETURNS boolean LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN NOT ebbkeep.rows_interact(target) AND ebbkeep.session_defaults(target) = '{}'
     AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = target.relation AND attidentity <> '');
END $$;

-- A query for the steps (columns, ids) that, taken in order, end as taking the rows one by one would. The rows of a
-- step name the same columns and share no key. Rows that are not objects have NULL columns.
CREATE OR REPLACE FUNCTION ebbkeep.steps_sql(target ebbkeep.targets, source text, careful boolean) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  keys text;
  key_values text;
BEGIN
  -- A default may equal another row's value, so a key column that some row leaves to it tells no rows apart.
  SELECT string_agg(', k' || place, ''),
         string_agg(format(CASE WHEN atthasdef OR attidentity <> ''
                                THEN ', CASE WHEN (SELECT bool_and(q.data ? %3$L) FROM %4$s) THEN %1$s END AS k%2$s'
                                ELSE ', %1$s AS k%2$s' END,
                           ebbkeep.key_sql(target, key, careful), place, key, source), '')
  INTO keys, key_values
  FROM jsonb_array_elements_text(target.conflict) WITH ORDINALITY k (key, place)
  LEFT JOIN pg_attribute ON attrelid = target.relation AND attname = key;

  -- Most rows name the same columns as the first. Their shape is left NULL, which is much quicker to find and sort.
  RETURN format($sql$
    WITH first_shape AS MATERIALIZED (
      SELECT ARRAY(SELECT jsonb_object_keys(q.data)) AS names FROM %1$s WHERE jsonb_typeof(q.data) = 'object' LIMIT 1
    ), keyed AS (
      SELECT q.id %2$s,
             CASE WHEN jsonb_typeof(q.data) IS DISTINCT FROM 'object' THEN '{NULL}'
                  WHEN q.data ?& (TABLE first_shape) AND q.data - (TABLE first_shape) = '{}' THEN NULL
                  ELSE ARRAY(SELECT jsonb_object_keys(q.data)) END COLLATE "C" AS shape
      FROM %1$s OFFSET 0
    ), shaped AS (SELECT id, shape, %3$s AS round_number FROM keyed)
    SELECT nullif(coalesce(shape, (TABLE first_shape)), '{NULL}') AS columns, array_agg(id ORDER BY id) AS ids
    FROM %4$s GROUP BY round_number, shape ORDER BY round_number, min(id)$sql$,
    source, key_values, coalesce('row_number() OVER (PARTITION BY ' || substr(keys, 3) || ' ORDER BY id)', '1'),
    CASE WHEN NOT ebbkeep.rows_interact(target) THEN 'shaped' ELSE $sql$(
      SELECT id, shape, count(*) FILTER (WHERE breaks) OVER (ORDER BY id) AS round_number
      FROM (SELECT id, shape, round_number > 1 OR shape IS DISTINCT FROM lag(shape) OVER (ORDER BY id) AS breaks FROM shaped) s
    ) runs$sql$ END);
END $$;

-- PostgreSQL checks the proposed row of an upsert even when it goes on to update. These are the omitted columns that
-- could fail that check, each with its default, so that an existing row's values can stand in for them.
CREATE OR REPLACE FUNCTION ebbkeep.needed_columns(target ebbkeep.targets, given text[]) RETURNS TABLE (name text, fallback text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN QUERY
  SELECT attname::text,
         (SELECT coalesce(pg_get_expr(default_tree, relation), 'NULL') FROM ebbkeep.columns
          WHERE relation = attrelid AND number = attnum)
  FROM pg_attribute
  WHERE attrelid = target.relation AND attnum > 0 AND NOT attisdropped
    AND (attname::text <> ALL (given) OR 'ebbkeep: default ' || attname = ANY (given))
    AND attgenerated = '' AND attidentity = ''
    AND (NOT atthasdef AND (attnotnull OR atttypid >= 16384 AND ebbkeep.base_type(atttypid) <> atttypid)
         OR EXISTS (SELECT FROM pg_constraint WHERE conrelid = attrelid AND contype = 'c' AND attnum = ANY (conkey)
                    AND (cardinality(conkey) > 1 OR pg_get_expr(conbin, conrelid) ~* 'null|coalesce')))
    AND has_column_privilege(attrelid, attnum, 'SELECT');
END $$;

-- The statement that writes a source's rows, which all have the `given` keys and share no key of the table. `within` is
-- a predicate that holds for their times, and keeps other chunks from being read. `by_key` sorts the rows, if that changes
-- nothing else, so that they meet the index and the table's pages in order.
--
-- With `unsorted_rows` as well, the source has that many rows and has not been sorted into steps. The statement then writes
-- none unless they make one step, which it finds out for much less than steps_sql would. It is NULL where it cannot.
--
-- Rows that an application put in its own queue are written as Pramnos's drain writes them: a string for a JSON column
-- is JSON text, and every column of conflict_update is set, even one that the row omits.
CREATE OR REPLACE FUNCTION ebbkeep.upsert_sql(target ebbkeep.targets, given text[], source text,
                                              within text DEFAULT 'true', application_queue boolean DEFAULT false,
                                              by_key boolean DEFAULT false, unsorted_rows bigint DEFAULT NULL)
RETURNS text LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  relation text := format('%I.%I', target.schema_name, target.table_name);
  time_value text := ebbkeep.time_sql(target.time_column, target.time_type, target.time_zone);
  as_pramnos boolean := application_queue AND 'ebbkeep: typed' <> ALL (given);
  unknown text[] := array_remove(given, 'ebbkeep: typed');
  covered text[] := given;
  partial boolean := false;
  c record;
  value text;
  place integer;
  names text[];
  selected text[];
  definitions text[];
  keys text[];
  matches text[];
  key_places integer[];
  assignments text[];
  borrowed text[];
  reading text;
  sorted text;
BEGIN
  FOR c IN SELECT a.name, a.type, a.type_id, a.writable FROM ebbkeep.columns a WHERE a.relation = target.relation LOOP
    IF target.conflict ? c.name THEN
      keys := keys || quote_ident(c.name);
    END IF;
    IF c.name <> ALL (given) THEN
      partial := true;
      IF as_pramnos AND target.conflict_update ? c.name THEN
        assignments := assignments || format('%1$I = excluded.%1$I', c.name);
        covered := covered || c.name;
      END IF;
      CONTINUE;
    ELSIF NOT c.writable THEN
      RAISE generated_always USING MESSAGE = format('column "%s" is generated; leave it out of the row', c.name);
    END IF;
    unknown := array_remove(unknown, c.name);
    IF c.name = target.time_column AND time_value IS NOT NULL THEN
      value := format('%s::%s', time_value, c.type);
    ELSIF as_pramnos AND c.type_id IN ('json'::regtype, 'jsonb'::regtype) THEN
      value := format('(q.data ->> %L::text)::%s', c.name, c.type);
    ELSE
      value := format('r.%I', c.name);
      definitions := definitions || format('%I %s', c.name, c.type);
    END IF;
    names := names || quote_ident(c.name);
    selected := selected || value;
    IF target.conflict ? c.name THEN
      matches := matches || format('t.%I %s %s', c.name, ebbkeep.equals_sql(c.type_id), value);
      IF by_key THEN
        key_places[array_position(ARRAY(SELECT jsonb_array_elements_text(target.conflict)), c.name)] := cardinality(names);
      END IF;
    ELSIF 'ebbkeep: default ' || c.name = ANY (given) THEN
      unknown := array_remove(unknown, 'ebbkeep: default ' || c.name);
      partial := true;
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
    FOR c IN SELECT * FROM ebbkeep.needed_columns(target, covered) LOOP
      place := coalesce(array_position(names, quote_ident(c.name)), cardinality(names) + 1);
      names[place] := quote_ident(c.name);
      selected[place] := format('CASE WHEN stored."ebbkeep found" THEN stored.%I ELSE %s END', c.name,
                                coalesce(selected[place], c.fallback));
      borrowed := borrowed || format('t.%I', c.name);
    END LOOP;
  END IF;

  reading := concat(array_to_string(selected, ', '), ' FROM ', source,
                    ' CROSS JOIN pg_catalog.jsonb_to_record(q.data) r (' || array_to_string(definitions, ', ') || ')');
  IF by_key AND borrowed IS NULL THEN
    sorted := CASE WHEN ebbkeep.may_reorder_rows(target) THEN array_to_string(key_places, ', ') END;
  END IF;
  IF unsorted_rows IS NOT NULL THEN
    IF sorted IS NULL OR cardinality(matches) < cardinality(keys) OR EXISTS (
      SELECT FROM ebbkeep.columns a WHERE a.relation = target.relation AND a.loose_collation IS NOT NULL) THEN
      RETURN NULL;
    END IF;
    reading := format($sql$* FROM (
      WITH step AS MATERIALIZED (SELECT DISTINCT ON (%1$s) %2$s WHERE q.data ?& %3$L AND q.data - %3$L::text[] = '{}' ORDER BY %1$s)
      SELECT * FROM step WHERE (SELECT count(*) FROM step) = %4$s) whole$sql$, sorted, reading, given, unsorted_rows);
    sorted := NULL;
  END IF;

  -- The sort by id makes every stored row be read before any is written.
  RETURN concat(
    'INSERT INTO ', relation, ' AS t (' || array_to_string(names, ', ') || ')', ' SELECT ', reading,
    CASE WHEN borrowed IS NOT NULL THEN format(
      ' LEFT JOIN LATERAL (SELECT true AS "ebbkeep found", %s FROM %s t WHERE %s AND %s LIMIT 1) stored ON true'
      ' ORDER BY q.id + 0',
      array_to_string(borrowed, ', '), relation, array_to_string(matches, ' AND '), within)
         ELSE ' ORDER BY ' || sorted END,
    ' ON CONFLICT (' || array_to_string(keys, ', ') || ') DO '
      || coalesce('UPDATE SET ' || array_to_string(assignments, ', '), 'NOTHING'));
END $$;

-- A query for the ids of a source's rows that seem to break a CHECK or a NOT NULL on the `given` columns. It only guides
-- the search for bad rows, and is NULL unless the rows may be tried in any order.
CREATE OR REPLACE FUNCTION ebbkeep.suspects_sql(target ebbkeep.targets, given text[], source text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
  WITH named AS (
    SELECT attnum, attname, attnotnull FROM pg_attribute
    WHERE attrelid = target.relation AND attnum > 0 AND attname::text = ANY (given)
  ), checks AS (
    SELECT conkey, pg_get_expr(conbin, conrelid) AS condition FROM pg_constraint
    WHERE conrelid = target.relation AND contype = 'c' AND conkey <@ ARRAY(SELECT attnum FROM named)
  )
  SELECT format('SELECT q.id FROM %s WHERE %s OR (SELECT NOT (%s) FROM (SELECT %s) proposed) ORDER BY q.id', source,
                coalesce((SELECT string_agg(format('q.data ->> %L::text IS NULL', attname), ' OR ') FROM named WHERE attnotnull),
                         'false'),
                coalesce((SELECT string_agg(format('(%s)', condition), ' AND ') FROM checks), 'true'),
                (SELECT string_agg(format('%s AS %I', ebbkeep.key_sql(target, attname, false), attname), ', ') FROM named
                 WHERE attnum IN (SELECT unnest(conkey) FROM checks)))
  WHERE ebbkeep.may_reorder_rows(target)
$$;

-- The source for rows that a statement gets as its parameter, an array of jsonb.
CREATE OR REPLACE FUNCTION ebbkeep.parameter_source() RETURNS text LANGUAGE sql IMMUTABLE
RETURN 'pg_catalog.unnest($1) WITH ORDINALITY q (data, id)';

-- Runs a statement on rows, under the search path that the table's triggers and defaults expect. Returns its row count.
CREATE OR REPLACE FUNCTION ebbkeep.run_on_rows(statement text, rows jsonb[], path text) RETURNS bigint LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  done bigint;
BEGIN
  path := set_config('search_path', path, true);
  EXECUTE statement USING rows;
  GET DIAGNOSTICS done = ROW_COUNT;
  RETURN done;
END $$;

-- Before rows are written: where the key lacks the time column, a row may move a stored one out of its bucket.
CREATE OR REPLACE FUNCTION ebbkeep.note_replaced(target ebbkeep.targets, rows jsonb[]) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF target.conflict = '[]' OR target.conflict ? target.time_column
     OR NOT has_column_privilege(target.relation, target.time_column, 'SELECT') THEN
    RETURN;
  END IF;
  EXECUTE format(
    'SELECT ebbkeep.note_late($2, min(moment), max(moment))'
    ' FROM (SELECT ebbkeep.moment(to_jsonb(t.%I), $3, $4, $5) FROM %s JOIN %s t ON %s) replaced (moment)'
    ' GROUP BY date_trunc(''day'', moment)',
    target.time_column, ebbkeep.parameter_source(), target.relation::regclass,
    (SELECT string_agg(format('t.%I %s %s', name, ebbkeep.equals_sql(type_id), ebbkeep.key_sql(target, name, true)), ' AND ')
     FROM ebbkeep.columns WHERE relation = target.relation AND target.conflict ? name))
  USING rows, target.relation, target.time_type, target.time_unit, target.time_zone;
END $$;

-- After rows are written: notes their times for the aggregates, a day at a time.
CREATE OR REPLACE FUNCTION ebbkeep.note_written(target ebbkeep.targets, rows jsonb[]) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM ebbkeep.note_late(target.relation, min(moment), max(moment) + target.rounding)
  FROM (SELECT ebbkeep.moment(data -> target.time_column, target.time_type, target.time_unit, target.time_zone)
        FROM unnest(rows) data OFFSET 0) written (moment)
  GROUP BY date_trunc('day', moment);
END $$;
