-- The declared tables, as writes see them.
--
-- In this file and the next four, no name may resolve through the caller's search path. A function either sets its own
-- path, or has a RETURN body, which is bound when it is created, or qualifies what it calls.

-- The type that a domain is built on. Callers skip this for ids below 16384, which are built in.
CREATE OR REPLACE FUNCTION ebbkeep.base_type(type_id oid) RETURNS oid LANGUAGE plpgsql STABLE STRICT
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN coalesce((SELECT ebbkeep.base_type(typbasetype) FROM pg_type WHERE oid = type_id AND typtype = 'd'), type_id);
END $$;

-- Values are read as a domain's base type, because a NOT NULL domain would reject a row that omits its column.
CREATE OR REPLACE VIEW ebbkeep.columns AS
SELECT attrelid AS relation, attnum AS number, attname::text AS name, base.id AS type_id,
       format_type(base.id, CASE WHEN base.id = atttypid THEN atttypmod ELSE -1 END) AS type,
       attgenerated = '' AND attidentity <> 'a' AS writable,
       CASE WHEN attgenerated = '' THEN
         coalesce((SELECT adbin FROM pg_attrdef WHERE adrelid = attrelid AND adnum = attnum),
                  (SELECT typdefaultbin FROM pg_type WHERE oid = atttypid)) END AS default_tree,
       (SELECT oid::regcollation::text FROM pg_collation WHERE oid = attcollation AND NOT collisdeterministic) AS loose_collation
FROM pg_attribute,
     LATERAL (SELECT CASE WHEN atttypid < 16384 THEN atttypid ELSE ebbkeep.base_type(atttypid) END) base (id)
WHERE attnum > 0 AND NOT attisdropped;

-- The recorded tables that exist, with what a write needs to know.
CREATE OR REPLACE VIEW ebbkeep.targets AS
SELECT t.name, c.oid AS relation, t.schema_name, t.table_name, t.time_column,
       CASE WHEN atttypid < 16384 THEN atttypid ELSE ebbkeep.base_type(atttypid) END AS time_type, t.time_unit,
       t.time_zone, t.deferred_writes AND NOT c.relrowsecurity AS queues, t.conflict, t.conflict_update, t.applied_at,
       EXISTS (SELECT FROM ebbkeep.aggregates
               WHERE source_table = t.table_name AND source_schema = t.schema_name) AS feeds,
       -- Added to a time, this gives the second that a column of less precision rounds it into.
       CASE WHEN atttypid IN ('timestamptz'::regtype, 'timestamp'::regtype) AND atttypmod BETWEEN 0 AND 5
            THEN interval '0.5 s' / 10 ^ atttypmod ELSE interval '0' END AS rounding,
       c.relowner AS owner
FROM ebbkeep.tables t
JOIN pg_namespace n ON n.nspname = t.schema_name::name
JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = t.table_name::name
LEFT JOIN pg_attribute ON attrelid = c.oid AND attname = t.time_column::name;

-- Configurations with different search paths or prefixes can record different tables under one name. The queue knows a
-- row's table only by that name, so just one of them may defer writes.
CREATE OR REPLACE FUNCTION ebbkeep.refuse_shared_name() RETURNS trigger LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  other regclass;
BEGIN
  IF (OLD.name, OLD.deferred_writes) IS DISTINCT FROM (NEW.name, NEW.deferred_writes) THEN
    SELECT relation INTO other FROM ebbkeep.targets JOIN ebbkeep.tables t USING (name, schema_name, table_name)
    WHERE name = NEW.name AND t.deferred_writes AND (schema_name, table_name) <> (NEW.schema_name, NEW.table_name);
  END IF;
  IF other IS NOT NULL THEN
    RAISE duplicate_object USING MESSAGE =
      format('rows for %s are queued under the name "%s" already; declare this table as "%s.%s"', other, NEW.name,
             NEW.schema_name, NEW.name);
  END IF;
  RETURN NULL;
END $$;
CREATE OR REPLACE TRIGGER refuse_shared_name AFTER INSERT OR UPDATE ON ebbkeep.tables
FOR EACH ROW WHEN (NEW.deferred_writes) EXECUTE FUNCTION ebbkeep.refuse_shared_name();

-- The table whose rows are queued under a name. The fixed path keeps its plan, which a change of path would discard.
CREATE OR REPLACE FUNCTION ebbkeep.declared_target(wanted text) RETURNS ebbkeep.targets LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  target ebbkeep.targets;
BEGIN
  SELECT * INTO target FROM ebbkeep.targets WHERE name = wanted ORDER BY queues DESC, applied_at DESC LIMIT 1;
  RETURN target;
END $$;

-- A declared table by its oid. It queues no rows if they would be taken for another table's.
CREATE OR REPLACE FUNCTION ebbkeep.target_of(wanted oid) RETURNS ebbkeep.targets LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  target ebbkeep.targets;
BEGIN
  SELECT * INTO target FROM ebbkeep.targets WHERE relation = wanted;
  target.queues := target.queues AND (ebbkeep.declared_target(target.name)).relation = wanted;
  RETURN target;
END $$;

CREATE OR REPLACE FUNCTION ebbkeep.namesakes(wanted text) RETURNS oid[] LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN ARRAY(SELECT relation FROM ebbkeep.targets WHERE name = wanted);
END $$;

-- The table that is declared under a name; of several, the one on the caller's search path.
CREATE OR REPLACE FUNCTION ebbkeep.visible_target(wanted text) RETURNS ebbkeep.targets LANGUAGE plpgsql STABLE AS $$
DECLARE
  target ebbkeep.targets := ebbkeep.declared_target(wanted);
  visible oid[];
BEGIN
  IF target.name IS NULL OR target.table_name = wanted AND pg_catalog.pg_table_is_visible(target.relation) THEN
    RETURN target;
  END IF;
  visible := ARRAY(SELECT id FROM pg_catalog.unnest(ebbkeep.namesakes(wanted)) id WHERE pg_catalog.pg_table_is_visible(id));
  IF pg_catalog.cardinality(visible) > 1 THEN
    RAISE ambiguous_alias USING MESSAGE =
      pg_catalog.format('%s: several tables are declared under this name; give the name that the table has in SQL', wanted);
  END IF;
  RETURN CASE WHEN visible[1] <> target.relation THEN ebbkeep.target_of(visible[1]) ELSE target END;
END $$;

-- The same, or else the declared table that the name means in SQL.
CREATE OR REPLACE FUNCTION ebbkeep.target(wanted text) RETURNS ebbkeep.targets LANGUAGE plpgsql STABLE AS $$
DECLARE
  target ebbkeep.targets := ebbkeep.visible_target(wanted);
BEGIN
  IF target.name IS NULL THEN
    target := ebbkeep.target_of(ebbkeep.relation(wanted));
  END IF;
  IF target.name IS NULL THEN
    RAISE undefined_table USING MESSAGE =
      pg_catalog.format('%s: no such declared table; create it, declare it, and run ebbkeep ensure', wanted);
  END IF;
  RETURN target;
END $$;

-- A declared name, else an exact `schema.table` or `table`, else a name as SQL writes it. NULL when there is none.
CREATE OR REPLACE FUNCTION ebbkeep.relation(wanted text) RETURNS oid LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN coalesce((ebbkeep.visible_target(wanted)).relation,
                  pg_catalog.to_regclass((SELECT pg_catalog.string_agg(pg_catalog.quote_ident(part), '.')
                                          FROM pg_catalog.string_to_table(wanted, '.') part)),
                  pg_catalog.to_regclass(wanted));
EXCEPTION WHEN invalid_name OR syntax_error OR feature_not_supported OR insufficient_privilege THEN
  RETURN NULL;
END $$;

-- Whether a stored expression can give another result in another session, or at another time.
CREATE OR REPLACE FUNCTION ebbkeep.reads_session(tree text) RETURNS boolean LANGUAGE plpgsql STABLE STRICT
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN tree ~ '[{](SQLVALUEFUNCTION|COERCEVIAIO) '
      OR EXISTS (SELECT FROM regexp_matches(tree, ':(?:op)?funcid ([0-9]+)', 'g') called
                 WHERE (SELECT provolatile <> 'i' FROM pg_proc WHERE oid = called[1]::oid));
END $$;

-- The columns whose default only the writer's own session can compute, such as now(), current_user or nextval().
CREATE OR REPLACE FUNCTION ebbkeep.session_defaults(target ebbkeep.targets) RETURNS text[] LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN ARRAY(SELECT name FROM ebbkeep.columns
               WHERE relation = target.relation AND ebbkeep.reads_session(default_tree::text) ORDER BY number);
END $$;

-- A table and its partitions. A hypertable's chunks only repeat its triggers and constraints, and are left out.
CREATE OR REPLACE FUNCTION ebbkeep.with_partitions(relation oid) RETURNS oid[] LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN relation || ARRAY(SELECT relid::oid FROM pg_partition_tree(relation) WHERE level > 0);
END $$;

-- The application's triggers that a write fires. In tgtype, 4 is INSERT and 16 is UPDATE.
CREATE OR REPLACE FUNCTION ebbkeep.write_triggers(target ebbkeep.targets) RETURNS TABLE (routine oid, condition text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN QUERY
  SELECT tgfoid, tgqual::text FROM pg_trigger
  WHERE tgrelid = ANY ((SELECT ebbkeep.with_partitions(target.relation))::oid[]) AND NOT tgisinternal
    AND tgenabled IN ('O', 'A') AND tgtype & CASE WHEN target.conflict = '[]' THEN 4 ELSE 20 END <> 0
    AND tgname NOT IN ('ts_insert_blocker', 'ts_cagg_invalidation_trigger') AND NOT starts_with(tgname, 'ebbkeep_');
END $$;

-- Whether a write can succeed without storing its row.
CREATE OR REPLACE FUNCTION ebbkeep.may_skip_rows(target ebbkeep.targets) RETURNS boolean LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN EXISTS (SELECT FROM pg_rewrite WHERE ev_class = target.relation) OR EXISTS (SELECT FROM ebbkeep.write_triggers(target));
END $$;

-- Whether writing to the table runs code that may ask who the writer is, or read its settings or its clock. A drain
-- cannot stand in for such a writer. Defaults do not count, because they are computed before a row is queued; except
-- for a json column, whose spacing the queue would lose.
CREATE OR REPLACE FUNCTION ebbkeep.needs_writer(target ebbkeep.targets) RETURNS boolean LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN EXISTS (SELECT FROM pg_rewrite WHERE ev_class = target.relation)
      OR EXISTS (SELECT FROM ebbkeep.write_triggers(target)
                 WHERE (SELECT provolatile <> 'i' FROM pg_proc WHERE oid = routine) OR ebbkeep.reads_session(condition))
      OR EXISTS (SELECT FROM pg_constraint
                 WHERE conrelid = ANY ((SELECT ebbkeep.with_partitions(target.relation))::oid[]) AND contype = 'c'
                   AND ebbkeep.reads_session(conbin::text))
      OR EXISTS (WITH RECURSIVE used (id) AS (
                   SELECT atttypid FROM pg_attribute WHERE attrelid = target.relation AND atttypid >= 16384
                   UNION
                   SELECT (SELECT greatest(typbasetype, typelem) FROM pg_type WHERE oid = id) FROM used WHERE id >= 16384)
                 SELECT FROM pg_constraint
                 WHERE contypid = ANY (ARRAY(SELECT id FROM used WHERE id >= 16384)) AND ebbkeep.reads_session(conbin::text))
      OR EXISTS (SELECT FROM ebbkeep.columns
                 WHERE relation = target.relation
                   AND CASE type_id WHEN 'json'::regtype THEN ebbkeep.reads_session(default_tree::text)
                                    WHEN 'money'::regtype THEN (SELECT source IN ('session', 'client', 'user', 'database user')
                                                                FROM pg_settings WHERE name = 'lc_monetary') END);
END $$;

GRANT SELECT ON ebbkeep.columns, ebbkeep.targets TO PUBLIC;
