#pragma once

#include <string>
#include <string_view>

#include "core/model/catalog.h"
#include "drivers/db/session.h"

// How each kind of time column is compared with, and turned into, an instant.
namespace ebbkeep {

/// A literal of the column's own kind such that every value below it is surely before `cutoff`: for a date the whole
/// day is; for a zoneless column with no declared zone it is so both in UTC and in the server's zone; an hour that
/// the clocks repeat counts as its later occurrence. May ask the server.
std::string cutoff_literal(Session& session, const TimeColumn& time, Instant cutoff);

/// SQL that is true where `value` holds a time: not NULL, a zero date or epoch 0.
std::string dated_sql(Dialect dialect, const TimeColumn& time, std::string_view value);

/// SQL for `value` as a time of the kind that Connection::time_literal writes. A zoneless value is read in the
/// declared zone, else in UTC. On MySQL a named zone needs the server's zone tables, and gives NULL without them.
std::string instant_sql(Dialect dialect, const TimeColumn& time, std::string_view value);

/// How far the server's own zone is ahead of UTC at an instant.
Duration server_offset(Session& session, Instant instant);

/// The earliest wall time that a zoneless column can show for any instant from `cutoff` on.
Instant wall_cutoff(Session& session, const TimeColumn& time, Instant cutoff);

}  // namespace ebbkeep
