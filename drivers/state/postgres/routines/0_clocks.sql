-- TimescaleDB's policies on integer time need a clock in the column's unit and type. They call it as the table's owner.
GRANT USAGE ON SCHEMA ebbkeep TO PUBLIC;
CREATE OR REPLACE FUNCTION ebbkeep.now_s_integer() RETURNS integer LANGUAGE sql STABLE RETURN floor(extract(epoch FROM now()));
CREATE OR REPLACE FUNCTION ebbkeep.now_s_bigint() RETURNS bigint LANGUAGE sql STABLE RETURN floor(extract(epoch FROM now()));
CREATE OR REPLACE FUNCTION ebbkeep.now_ms_bigint() RETURNS bigint LANGUAGE sql STABLE RETURN floor(extract(epoch FROM now()) * 1e3);
CREATE OR REPLACE FUNCTION ebbkeep.now_us_bigint() RETURNS bigint LANGUAGE sql STABLE RETURN extract(epoch FROM now()) * 1e6;
CREATE OR REPLACE FUNCTION ebbkeep.now_ns_bigint() RETURNS bigint LANGUAGE sql STABLE RETURN extract(epoch FROM now()) * 1e9;
