#pragma once

#include <string>

#include "core/time/interval.h"

namespace ebbkeep {

/// `350 ms`, `2.1 s`, `3 min`, `5 h`, `12 days`
std::string format_duration(Duration duration);
/// `2026-03-01T12:00:00Z`, with a fraction when there is one.
std::string format_instant(Instant instant);
/// `2026-03-01 12:00:00`, with a fraction when there is one: the same time as both SQL dialects read it.
std::string format_wall_time(Instant instant);

}  // namespace ebbkeep
