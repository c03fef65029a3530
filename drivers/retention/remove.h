#pragma once

#include <cstdint>

#include "drivers/retention/walk.h"

namespace ebbkeep::retention {

/// Deletes a window's expired rows, moving them to the archive if there is one, and returns how many. To archive on
/// MySQL, the window must list rows that this transaction has locked. `newest_first` is for a table that refers to
/// itself, since MySQL checks foreign keys row by row.
std::int64_t remove_rows(const Scope& scope, const Permit& permit, const Window& window, bool newest_first = false);

}  // namespace ebbkeep::retention
