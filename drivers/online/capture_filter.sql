-- Part of capture.sql: a row version that is left behind is only noted, for judge_left.sql.
DECLARE
  ebbkeep_old_left boolean;
  ebbkeep_new_left boolean;
BEGIN
  -- This block writes nothing, so it costs no transaction id.
  BEGIN
    IF ebbkeep_remove THEN
      ebbkeep_old_left := (SELECT {left_behind} FROM (SELECT OLD.*) version);
    END IF;
    IF ebbkeep_add THEN
      ebbkeep_new_left := (SELECT {left_behind} FROM (SELECT NEW.*) version);
    END IF;
  EXCEPTION WHEN OTHERS THEN
    NULL;
  END;
  IF ebbkeep_old_left THEN
    INSERT INTO {left} VALUES (OLD.ctid, -1, textin(record_out(OLD)));
    ebbkeep_remove := false;
  END IF;
  IF ebbkeep_new_left THEN
    INSERT INTO {left} VALUES (NEW.ctid, 1, textin(record_out(NEW)));
    ebbkeep_add := false;
  END IF;
END;
