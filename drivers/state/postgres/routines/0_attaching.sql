-- True only in the session that is attaching a partition. drivers/partition/postgres/attach_proof.h says why this is
-- declared IMMUTABLE.
CREATE OR REPLACE FUNCTION ebbkeep.attaching() RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN pg_catalog.current_setting('ebbkeep.attaching', true) IS NOT DISTINCT FROM 'on';
