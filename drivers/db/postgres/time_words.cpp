#include "drivers/db/time_words.h"

namespace ebbkeep::postgres {

const TimeWords time_words{
    .instant_literal = "'{}+00'::timestamptz",
    .wall_literal = "'{}'::timestamp",
    .date_literal = "'{}'::date",
    .uuid_literal = "'{}'::uuid",
    .least_instant = "0001-01-02 00:00:00",
    .dated_instant = "{} IS NOT NULL",
    .dated_wall = "{} IS NOT NULL",
    .zero_instant = "",
    .zero_wall = "",
    .instant_of_micros = "('epoch'::timestamptz + floor({})::float8 * interval '1 microsecond')",
    .instant_of_ticks = "to_timestamp(({})::float8 / {})",
    .instant_of_wall = "(({})::timestamp AT TIME ZONE {})",
    .instant_of_utc = "(({})::timestamp AT TIME ZONE 'UTC')",
    .micros_of_time = "(greatest(extract(epoch FROM {}), -1e11) * 1000000)",
    .micros_of_text = "(extract(epoch FROM ({})::timestamp) * 1000000)",
    .number_of_hex = "('x' || {})::bit(48)::bigint",
    .matches = "(({}) COLLATE \"C\" ~* {})",
    .first_match = "substring(upper({}) COLLATE \"C\" FROM {})",
    .number = "({})",
    .server_offset = "SELECT extract(timezone FROM {0})",
};

}  // namespace ebbkeep::postgres
