#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

// The CSV of archives, which is also PostgreSQL's: NULL is an empty field, and the empty string is `""`.
namespace ebbkeep::archive {

using Record = std::span<const std::optional<std::string_view>>;
/// The views in a record last until the reader returns.
using RecordReader = std::function<void(Record)>;

void append_csv(std::string& text, Record record);

/// Hands over each complete record at the start of `text`, which it overwrites. Returns how many bytes they took.
std::size_t parse_csv(std::span<char> text, const RecordReader& reader);

}  // namespace ebbkeep::archive
