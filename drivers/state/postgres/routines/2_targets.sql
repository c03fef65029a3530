-- Callers skip this for ids below 16384, which are built in.
CREATE OR REPLACE FUNCTION ebbkeep.base_type(type_id oid) RETURNS oid LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
  RETURN coalesce((SELECT ebbkeep.base_type(typbasetype) FROM pg_type WHERE oid = type_id AND typtype = 'd'), type_id);
END $$;

-- Values are read as a domain's base type, because a NOT NULL domain would reject a row that omits its column.
CREATE OR REPLACE VIEW ebbkeep.columns AS
SELECT attrelid AS relation, attnum AS number, attname::text AS name, base.id AS type_id,
       format_type(base.id, CASE WHEN base.id = atttypid THEN atttypmod ELSE -1 END) AS type,
       attgenerated = '' AND attidentity <> 'a' AS writable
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

-- A declared name, else an exact `schema.table` or `table`, else a name as SQL writes it. NULL when there is none.
CREATE OR REPLACE FUNCTION ebbkeep.relation(wanted text) RETURNS oid LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN coalesce((SELECT relation FROM ebbkeep.targets WHERE name = wanted ORDER BY applied_at DESC LIMIT 1),
                  to_regclass((SELECT string_agg(quote_ident(part), '.') FROM string_to_table(wanted, '.') part)),
                  to_regclass(wanted));
EXCEPTION WHEN invalid_name OR syntax_error OR feature_not_supported OR insufficient_privilege THEN
  RETURN NULL;
END $$;

GRANT SELECT ON ebbkeep.columns, ebbkeep.targets TO PUBLIC;
