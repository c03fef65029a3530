#include "drivers/db/spelling.h"

namespace ebbkeep::postgres {

constinit const Spelling spelling({
    .folder = "postgres",
    .now = "clock_timestamp()",
    .time_literal = "'{}+00'::timestamptz",
    .micros = "(extract(epoch FROM {}) * 1000000)::bigint",
    .plus_micros = "({} + ({})::float8 * interval '1 microsecond')",
    .share_lock = " FOR SHARE",
    .same = "({} IS NOT DISTINCT FROM {})",
    .as_text = "({})::text",
    .as_integer = "({})::bigint",
    .quotient = "(({}) / ({}))",
    .force_index = "",
    .create_like = "CREATE TABLE IF NOT EXISTS {} (LIKE {} INCLUDING ALL)",
    .upsert = " ON CONFLICT ({0}) DO UPDATE SET {1}",
    .keep_existing = " ON CONFLICT ({0}) DO NOTHING",
    .proposed = "excluded.{}",
    .explain = "EXPLAIN {}",
});

}  // namespace ebbkeep::postgres
