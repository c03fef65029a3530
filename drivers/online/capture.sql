DECLARE
  old_moment {time_type};
  new_moment {time_type};
BEGIN
  -- The block writes nothing, so it costs no transaction id.
  BEGIN
    old_moment := OLD.{time};
    new_moment := NEW.{time};
  EXCEPTION WHEN OTHERS THEN
    NULL;
  END;
  IF TG_OP <> 'INSERT' THEN
    INSERT INTO {workspace}.ebbkeep_log VALUES (OLD.ctid, -1, old_moment, OLD::text);
  END IF;
  IF TG_OP <> 'DELETE' THEN
    INSERT INTO {workspace}.ebbkeep_log VALUES (NEW.ctid, 1, new_moment, NEW::text);
  END IF;
  RETURN NULL;
END
