-- Answers each query in the setting ebbkeep.probe, and leaves the answers there. Each starts with a letter:
-- v(alue), n(ull), b(usy) or e(rror). Rolling a query's subtransaction back is what releases its locks.
DO $probe$
DECLARE
  question text;
  answer text;
  answers text[] := '{}';
BEGIN
  FOR question IN SELECT jsonb_array_elements_text(current_setting('ebbkeep.probe')::jsonb) LOOP
    BEGIN
      EXECUTE question INTO answer;
      RAISE SQLSTATE 'EB000';
    EXCEPTION
      WHEN SQLSTATE 'EB000' THEN answers := answers || coalesce('v' || answer, 'n');
      WHEN lock_not_available OR deadlock_detected THEN answers := answers || ('b' || SQLERRM);
      WHEN OTHERS THEN answers := answers || ('e' || SQLERRM);
    END;
  END LOOP;
  PERFORM set_config('ebbkeep.probe', to_json(answers)::text, true);
END
$probe$;
SELECT current_setting('ebbkeep.probe')
