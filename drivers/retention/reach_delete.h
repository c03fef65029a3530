#pragma once

#include <functional>
#include <string>

#include "drivers/retention/reach.h"

namespace ebbkeep::retention {

/// Deletes one step's rows, moving them to their archive if they have one.
OtherRows delete_children(Removal& removal, const Reached& step);

/// Deletes and unlinks what ebbkeep has to, then calls `delete_parents`, and returns all that changed. `going` is SQL
/// for the purged table's rows that it deletes.
RunChanges delete_with_reach(Removal& removal, const Reach& reach, const std::string& going,
                             const std::function<RunChanges()>& delete_parents);

}  // namespace ebbkeep::retention
