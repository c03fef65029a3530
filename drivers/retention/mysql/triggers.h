#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "drivers/retention/references.h"

namespace ebbkeep::retention::mysql {

/// Looking in other databases is slow.
enum class TriggersOf { database, server };
ForeignKeys::Triggers list_triggers(Connection& db, TriggersOf extent);

/// What the text of the triggers that a purge can set off shows.
struct TriggerReading {
  std::vector<std::string> names;
  std::optional<QualifiedName> deletes_from;  ///< A table that is declared or archived, or cascades to one.
  std::optional<QualifiedName> attaches_to;   ///< The child of an exposed link, to which one may attach rows.
  std::optional<std::string> hidden_in;       ///< A database that they reach, where the role may not read all triggers.
  bool opaque = false;                        ///< One goes through a view or a routine.
};

/// Reads the triggers of the tables that a purge changes, and of those that they name in turn. With
/// TriggersOf::database it starts from the list in `references`, and looks further only if that leads elsewhere.
TriggerReading read_triggers(Connection& db, const Server& server, const References& references, TriggersOf extent);

/// The sum of the session's counters that a LIKE or a WHERE clause picks.
std::int64_t session_counters(Connection& db, std::string_view which);

}  // namespace ebbkeep::retention::mysql
