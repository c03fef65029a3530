#include "drivers/db/spelling.h"

namespace ebbkeep::mysql {

constinit const Spelling spelling({
    .folder = "mysql",
    .now = "NOW(6)",
    .time_literal = "CAST('{}' AS DATETIME(6))",
    .micros = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01 00:00:00', {})",
    .plus_micros = "({} + INTERVAL ({}) MICROSECOND)",
    .share_lock = " LOCK IN SHARE MODE",
    .same = "({} <=> {})",
    .as_text = "CAST({} AS CHAR)",
    .as_integer = "CAST({} AS SIGNED)",
    .quotient = "(({}) DIV ({}))",
    .force_index = " FORCE INDEX ({})",
    .create_like = "CREATE TABLE IF NOT EXISTS {} LIKE {}",
    .upsert = " ON DUPLICATE KEY UPDATE {1}",
    .keep_existing = " ON DUPLICATE KEY UPDATE {2} = {2}",
    .proposed = "VALUES({})",
    .explain = "EXPLAIN FORMAT=TRADITIONAL {}",
});

}  // namespace ebbkeep::mysql
