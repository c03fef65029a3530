#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ebbkeep {

std::string join(const std::vector<std::string>& parts, std::string_view separator = ", ");
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

/// `1,234,567`
std::string format_count(std::int64_t count);
/// `1 row`, `2,000 rows`
std::string counted(std::int64_t count, std::string_view noun);
/// `1.5 GB`, in powers of 1,024 as PostgreSQL prints them.
std::string format_bytes(std::int64_t bytes);

/// Replaces control characters with escapes, so that users' text cannot forge a log line or drive a terminal.
std::string printable(std::string_view text);
/// Quotes a word for a suggested shell command, when it needs it.
std::string shell_word(std::string_view text);

}  // namespace ebbkeep
