-- Those of the chunks $1 whose fillfactor a drain may set and reset. An event trigger could log or replicate that.
SELECT c AS chunk
FROM jsonb_array_elements_text($1) c
JOIN pg_class ON oid = c::regclass
WHERE NOT EXISTS (SELECT FROM pg_options_to_table(reloptions) WHERE option_name = 'fillfactor')
  AND NOT EXISTS (SELECT FROM pg_event_trigger WHERE evtenabled <> 'D' AND NOT starts_with(evtname, 'timescaledb_'))
