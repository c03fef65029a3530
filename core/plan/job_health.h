#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/model/catalog.h"

namespace ebbkeep {

/// How to restart a job that was paused, whether by `scheduled` or by a next start of `infinity`.
std::string resume_remedy(const NativeJob& job);

/// Why a native job is not doing its work: paused, failing, overdue, or without a scheduler. `policy` names it.
std::optional<Problem> job_trouble(const NativeJob& job, std::string_view policy, const Server& server);

}  // namespace ebbkeep
