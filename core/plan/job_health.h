#pragma once

#include <optional>
#include <string_view>

#include "core/model/catalog.h"

namespace ebbkeep {

/// Why a native job is not doing its work: paused, failing, overdue, or without a scheduler. `policy` names it.
std::optional<Problem> job_trouble(const NativeJob& job, std::string_view policy, const Server& server);

}  // namespace ebbkeep
