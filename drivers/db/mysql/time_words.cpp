#include "drivers/db/time_words.h"

namespace ebbkeep::mysql {

const TimeWords time_words{
    .instant_literal = "'{}'",
    .wall_literal = "'{}'",
    .date_literal = "'{}'",
    .uuid_literal = "'{}'",
    .least_instant = "1970-01-01 00:00:01",
    .dated_instant = "{} >= '1970-01-01 00:00:01'",
    .dated_wall = "({0} >= '0001-01-01' AND MONTH({0}) > 0 AND DAYOFMONTH({0}) > 0)",
    .zero_instant = "{} < '1970-01-01 00:00:01'",
    .zero_wall = "{} < '0001-01-01'",
    .instant_of_micros = "(CAST('1970-01-01' AS DATETIME(6)) + INTERVAL FLOOR({}) MICROSECOND)",
    .instant_of_ticks = "(CAST('1970-01-01' AS DATETIME(6)) + INTERVAL FLOOR(({}) * (1000000.0 / {})) MICROSECOND)",
    .instant_of_wall = "CONVERT_TZ(CAST({} AS DATETIME(6)), {}, '+00:00')",
    .instant_of_utc = "CAST({} AS DATETIME(6))",
    .micros_of_time = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {})",
    .micros_of_text = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', CAST({} AS DATETIME))",
    .number_of_hex = "CAST(CONV({}, 16, 10) AS SIGNED)",
    // The flags undo MariaDB's default_regex_flags. `$` alone would also match before a final line break.
    .matches = "(UPPER({}) REGEXP CONCAT(/*M! '(?-Umx)', */ '(?s)', {}, '(?!.)'))",
    .first_match = "REGEXP_SUBSTR(UPPER({}), CONCAT(/*M! '(?-Umx)', */ {}))",
    // As a number, an ENUM counts by its position. As text, a BIT is its bytes, and a FLOAT is rounded.
    .number =
        "CASE 'binary' WHEN CHARSET(CONCAT({0})) THEN {0} + 0 "
        "WHEN CHARSET({0}) THEN GREATEST({0} + 0, CONCAT({0}) + 0) ELSE CONCAT({0}) + 0 END",
    .server_offset = "SELECT TIMESTAMPDIFF(SECOND, {0}, CONVERT_TZ({0}, '+00:00', @@global.time_zone))",
};

}  // namespace ebbkeep::mysql
