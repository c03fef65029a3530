#pragma once

#include <set>
#include <string>
#include <vector>

#include "drivers/uninstall/uninstall.h"

namespace ebbkeep {

/// The tables and views that the embedded SQL files whose paths start with `folder` create, without `ebbkeep.`, and a
/// configured queue that ebbkeep made.
std::set<std::string> own_names(const Session& session, std::string_view folder);

/// What one dialect adds to an uninstall. `tables` are the own names of the tables that exist.
struct UninstallDialect {
  std::set<std::string> (*own_tables)(Session& session);
  void (*plan)(Session& session, const Server& server, const std::set<std::string>& tables, UninstallPlan& plan);
  /// Keeps everyone else out of the tables until they are dropped, or `unlock` has run and the transaction has ended.
  void (*lock)(Session& session, const std::vector<std::string>& quoted_tables);
  std::string_view unlock;
};

namespace postgres {
extern const UninstallDialect uninstall_dialect;
}
namespace mysql {
extern const UninstallDialect uninstall_dialect;
}

}  // namespace ebbkeep
