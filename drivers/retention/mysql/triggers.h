#pragma once

#include <optional>
#include <string>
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
  std::optional<std::string> hidden_in;       ///< A database that they reach, where the role may not read all triggers.
  bool opaque = false;                        ///< One goes through a view or a routine.
};

/// Reads the triggers of the tables that a purge changes, and of those that they name in turn. With
/// TriggersOf::database it starts from the list in `references`, and looks further only if that leads elsewhere.
TriggerReading read_triggers(Connection& db, const Server& server, const References& references, TriggersOf extent);

}  // namespace ebbkeep::retention::mysql
