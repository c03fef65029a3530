#pragma once

#include <string>
#include <vector>

#include "drivers/db/session.h"

// Leaving: removing what ebbkeep has stored about one table, or all of it.
namespace ebbkeep {

struct UninstallPlan {
  std::vector<std::string> objects;  ///< What goes: `table ebbkeep.history`. Empty when ebbkeep is not installed.
  std::vector<Problem> obstacles;    ///< Each forbids it.
  std::vector<std::string> notes;    ///< What stays, and what stops.
  std::vector<std::string> sql;
};

/// Changes nothing. It reads ebbkeep's own tables of any format.
UninstallPlan plan_uninstall(Session& session, const Server& server);

/// Plans again with ebbkeep's tables locked, and carries that plan out unless it has obstacles.
UninstallPlan uninstall(Session& session, const Server& server);

struct Forgotten {
  bool found = false;
  std::vector<Problem> obstacles;  ///< Nothing was removed if there are any.
  std::vector<std::string> notes;
};

/// Removes the record of a table or an aggregate that is no longer declared. Its history stays.
Forgotten forget(Session& session, const Server& server, const std::string& name);

}  // namespace ebbkeep
