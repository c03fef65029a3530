-- Whether the statement in the setting ebbkeep.statement resolves on the present search path: as a `query`, as a
-- `change` of rows, or not at all. It is only parsed, and the parentheses let no second statement in. A parameter of
-- the type regclass would be looked up on this path too.
DO $own$
DECLARE
  form text[];
  found_form text := '';
BEGIN
  FOREACH form SLICE 1 IN ARRAY ARRAY[['query', E'SELECT FROM (%s\n) q'], ['change', E'WITH q AS (%s\n) SELECT']] LOOP
    BEGIN
      EXECUTE 'PREPARE ebbkeep_own AS ' || format(form[2], current_setting('ebbkeep.statement'));
      SELECT CASE WHEN 'regclass'::regtype = ANY (parameter_types) THEN '' ELSE form[1] END INTO found_form
      FROM pg_prepared_statements WHERE name = 'ebbkeep_own';
      DEALLOCATE ebbkeep_own;
      EXIT;
    EXCEPTION WHEN syntax_error_or_access_rule_violation OR invalid_schema_name OR feature_not_supported THEN
      NULL;
    END;
  END LOOP;
  PERFORM set_config('ebbkeep.statement', found_form, true);
END
$own$;
SELECT current_setting('ebbkeep.statement') AS form
