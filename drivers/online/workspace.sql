-- The log of changes and the trigger that fills it. It must never fail the application's statement, whatever becomes
-- of the table's columns, and never stand in the way of changing them. So it holds rows as text, written in styles
-- that read back exactly.
CREATE TABLE {workspace}.ebbkeep_log (place tid NOT NULL, sign smallint NOT NULL, moment {time_type}, image text NOT NULL);
CREATE INDEX ON {workspace}.ebbkeep_log (place);
CREATE INDEX ON {workspace}.ebbkeep_log (moment);

-- The heap ranges still to copy, and the net changes being replayed.
CREATE TABLE {workspace}.ebbkeep_pieces (first_page bigint PRIMARY KEY, end_page bigint NOT NULL);
CREATE UNLOGGED TABLE {workspace}.ebbkeep_batch (item {workspace}.ebbkeep_copy, copies bigint NOT NULL);

CREATE FUNCTION {workspace}.capture() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET DateStyle = ISO SET IntervalStyle = postgres SET extra_float_digits = 3
SET lc_monetary = 'C' AS {body};
REVOKE ALL ON FUNCTION {workspace}.capture() FROM PUBLIC;
