#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/time/interval.h"

namespace ebbkeep {

std::string join(const std::vector<std::string>& parts, std::string_view separator = ", ");
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

/// `1,234,567`
std::string format_count(std::int64_t count);
/// `1 row`, `2,000 rows`
std::string counted(std::int64_t count, std::string_view noun);
/// `1.5 GB`, in powers of 1,024 as PostgreSQL prints them.
std::string format_bytes(std::int64_t bytes);
/// `350 ms`, `2.1 s`, `3 min`, `5 h`, `12 days`
std::string format_duration(Duration duration);
/// `2026-03-01T12:00:00Z`, with a fraction when there is one.
std::string format_instant(Instant instant);
/// `2026-03-01 12:00:00`, with a fraction when there is one: the same time as both SQL dialects read it.
std::string format_wall_time(Instant instant);

/// Replaces control characters with escapes, so that users' text cannot forge a log line or drive a terminal.
std::string printable(std::string_view text);
/// Quotes a word for a suggested shell command, when it needs it.
std::string shell_word(std::string_view text);

}  // namespace ebbkeep
