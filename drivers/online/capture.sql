-- The body of the trigger's function. It must never fail the application's statement, whatever becomes of the table's
-- columns. So whatever names a column is in a block that catches errors, and the log holds rows as text.
#variable_conflict use_column
DECLARE
  ebbkeep_remove boolean := TG_OP <> 'INSERT';
  ebbkeep_add boolean := TG_OP <> 'DELETE';
BEGIN
  {filter}
  {mirror}
  IF ebbkeep_remove THEN
    INSERT INTO {log} VALUES (OLD.ctid, -1, textin(record_out(OLD)));
  END IF;
  IF ebbkeep_add THEN
    INSERT INTO {log} VALUES (NEW.ctid, 1, textin(record_out(NEW)));
  END IF;
  RETURN NULL;
END
