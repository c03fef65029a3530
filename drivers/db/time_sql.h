#pragma once

#include <string>
#include <string_view>

#include "core/model/catalog.h"
#include "drivers/db/session.h"

// The SQL for each kind of time column: its bound for an instant, its instant, and whether it holds a time at all.
// Every `value` is SQL.
namespace ebbkeep {

/// A literal of the column's own kind, for an index to search by, that every value surely before `cutoff` is below.
/// Except for `iso8601` text the converse holds too: a dated value below it is surely before the cutoff. A date is so
/// once its whole day is, a zoneless value with no declared zone once it is in every zone, and an hour that the clocks
/// repeat counts as its later occurrence.
std::string cutoff_literal(const Session& session, const TimeColumn& time, Instant cutoff);

/// True where `value` holds a time that is surely before `cutoff`.
std::string before_sql(const Session& session, const TimeColumn& time, std::string_view value, Instant cutoff);

/// True where `value` holds a time: not NULL, a zero date, epoch 0 or a misfit to its format.
std::string dated_sql(Dialect dialect, const TimeColumn& time, std::string_view value);

/// True for NULL, a zero date and epoch 0, in a form that an index can answer. Empty when the column holds none.
std::string undated_sql(Dialect dialect, const TimeColumn& time, std::string_view value, bool nullable);

/// A timestamp, date or epoch as a time of the kind that Connection::time_literal writes. A zoneless value is read in
/// the declared zone, else in UTC. On MySQL a named zone needs the server's zone tables, and gives NULL without them.
std::string instant_sql(Dialect dialect, const TimeColumn& time, std::string_view value);

/// The latest instant that a dated `value` can mean, in microseconds since 1970. A zoneless one is read at the offset
/// that holds at `around`.
std::string latest_micros_sql(Dialect dialect, const TimeColumn& time, std::string_view value, Instant around);

/// A number of seconds that a user's SQL gives.
std::string seconds_sql(Dialect dialect, std::string_view value);

/// How far the server's own zone is ahead of UTC at an instant.
Duration server_offset(Session& session, Instant instant);
/// The earliest wall time from `cutoff` on in the declared zone; without one, in UTC or in the server's zone.
Instant wall_cutoff(Session& session, const TimeColumn& time, Instant cutoff);

}  // namespace ebbkeep
