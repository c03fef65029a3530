-- The row versions that came (sign 1) or went (sign -1) and are not yet in the copy.
CREATE TABLE {workspace}.ebbkeep_log (place tid NOT NULL, sign smallint NOT NULL, image text NOT NULL);
CREATE INDEX ON {workspace}.ebbkeep_log (place);
CREATE INDEX ON {workspace}.ebbkeep_log (place) WHERE sign < 0;

-- The same for row versions that are left behind, so that they can be counted and checked.
CREATE TABLE {workspace}.ebbkeep_left (place tid NOT NULL, sign smallint NOT NULL, image text NOT NULL);
CREATE INDEX ON {workspace}.ebbkeep_left (place);

-- The heap ranges still to copy.
CREATE TABLE {workspace}.ebbkeep_pieces (first_page bigint PRIMARY KEY, end_page bigint NOT NULL);

-- The pieces whose checksum showed that no row stays, and to which nothing has been replayed since. They are neither
-- copied nor read again.
CREATE TABLE {workspace}.ebbkeep_skipped (first_page bigint PRIMARY KEY, end_page bigint NOT NULL, left_behind bigint NOT NULL);

-- A row for each moment whose snapshots have been waited for: see snapshots.cpp.
CREATE TABLE {workspace}.ebbkeep_markers ();

-- The net changes being replayed. Images are read as a row type of ebbkeep's, to which no user can attach a cast.
CREATE TABLE {workspace}.ebbkeep_row (LIKE {workspace}.ebbkeep_copy);
CREATE UNLOGGED TABLE {workspace}.ebbkeep_batch (item {workspace}.ebbkeep_row, copies bigint NOT NULL);
