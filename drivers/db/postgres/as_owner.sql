-- The body of the function through which a statement runs as a table's owner. It returns the statement's count of
-- rows; or, if `returning_rows`, the names of its columns and then each row. The owner's code can change the search
-- path, so nothing here relies on it.
DECLARE
  item record;
  named boolean := false;
  changed bigint;
  locks bigint;
BEGIN
  IF returning_rows THEN
    FOR item IN EXECUTE statement USING a, b, c, d LOOP
      IF NOT named THEN
        RETURN NEXT (SELECT pg_catalog.json_agg(k) FROM pg_catalog.json_object_keys(pg_catalog.to_json(item)) k);
        named := true;
      END IF;
      RETURN NEXT item::pg_catalog.text;
    END LOOP;
  ELSE
    EXECUTE statement USING a, b, c, d;
    GET DIAGNOSTICS changed = ROW_COUNT;
    RETURN NEXT changed;
  END IF;

  -- A deferred trigger would fire at COMMIT, outside this function. One that fires here can defer another, but only by
  -- writing, for which the second block would take a lock on a transaction id of its own.
  SET CONSTRAINTS ALL IMMEDIATE;
  locks := (SELECT pg_catalog.count(*) FROM pg_catalog.pg_locks
            WHERE pid OPERATOR(pg_catalog.=) pg_catalog.pg_backend_pid() AND transactionid IS NOT NULL);
  BEGIN
    SET CONSTRAINTS ALL IMMEDIATE;
    IF locks OPERATOR(pg_catalog.<>) (SELECT pg_catalog.count(*) FROM pg_catalog.pg_locks
                                      WHERE pid OPERATOR(pg_catalog.=) pg_catalog.pg_backend_pid() AND transactionid IS NOT NULL)
    THEN
      RAISE insufficient_privilege USING MESSAGE = 'a trigger keeps deferring work to the commit, where it would run as ebbkeep';
    END IF;
  EXCEPTION WHEN insufficient_privilege THEN
    RAISE;
  END;
END
