-- Answers each query in the setting ebbkeep.probe, and leaves the answers there. Each starts with a letter:
-- v(alue), n(ull), b(usy) or e(rror). Rolling a query's subtransaction back is what releases its locks.
DO $probe$
DECLARE
  question text;
  answer text;
  answers text[] := '{}';
BEGIN
  FOR question IN SELECT pg_catalog.jsonb_array_elements_text(pg_catalog.current_setting('ebbkeep.probe')::jsonb) LOOP
    BEGIN
      EXECUTE question INTO answer;
      RAISE SQLSTATE 'EB000';
    EXCEPTION
      WHEN SQLSTATE 'EB000' THEN answers := pg_catalog.array_append(answers, coalesce('v' || answer, 'n'));
      WHEN lock_not_available OR deadlock_detected THEN answers := pg_catalog.array_append(answers, 'b' || SQLERRM);
      WHEN OTHERS THEN answers := pg_catalog.array_append(answers, 'e' || SQLERRM);
    END;
  END LOOP;
  PERFORM pg_catalog.set_config('ebbkeep.probe', pg_catalog.to_json(answers)::text, true);
END
$probe$;
SELECT current_setting('ebbkeep.probe')
