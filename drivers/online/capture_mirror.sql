-- Part of capture.sql: makes the change in the copy, in the writer's own transaction. Whatever cannot be done at once
-- is left to the log.
IF (ebbkeep_remove OR ebbkeep_add) AND current_setting('ebbkeep.copy_busy', true) IS DISTINCT FROM 'on' THEN
  DECLARE
    ebbkeep_missed boolean := false;
    ebbkeep_cancelled boolean := false;
    ebbkeep_same boolean;
  BEGIN
    SET LOCAL search_path = {search_path};
    IF ebbkeep_remove THEN
      DELETE FROM {copy} c WHERE {same_row} {only_one};
      ebbkeep_missed := NOT FOUND;
      IF ebbkeep_missed AND pg_trigger_depth() > 1 THEN
        PERFORM set_config('ebbkeep.early_removal', 'on', true);
      END IF;
    END IF;
    -- Another trigger can replace a row before this one hears that the row was added.
    IF ebbkeep_add AND current_setting('ebbkeep.early_removal', true) = 'on' THEN
      DELETE FROM {log} l WHERE l.place = NEW.ctid AND l.sign < 0 AND l.image = textin(pg_catalog.record_out(NEW));
      ebbkeep_cancelled := FOUND;
    END IF;
    IF ebbkeep_add AND NOT ebbkeep_cancelled THEN
      INSERT INTO {copy} AS c ({columns}) OVERRIDING SYSTEM VALUE VALUES ({new_columns})
      RETURNING {same_generated} INTO ebbkeep_same;
      IF NOT ebbkeep_same THEN
        RAISE 'a generated column differs';
      END IF;
    END IF;
    SET LOCAL search_path = pg_catalog, pg_temp;
    ebbkeep_remove := ebbkeep_missed;
    ebbkeep_add := false;
  EXCEPTION
    WHEN lock_not_available THEN
      -- One wait is enough for a transaction, however many rows it changes.
      PERFORM set_config('ebbkeep.copy_busy', 'on', true);
    WHEN OTHERS THEN
      NULL;
  END;
END IF;
