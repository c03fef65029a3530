#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string_view>

#include "drivers/db/connection.h"

namespace ebbkeep {

/// A row as the server prints it. The views last until the reader returns.
using Fields = std::span<const std::optional<std::string_view>>;
using RowReader = std::function<void(Fields)>;

/// Runs a SELECT and hands over its rows one by one, without holding them all. What `reader` throws is thrown.
void stream_rows(Connection& db, std::string_view query, const RowReader& reader);

}  // namespace ebbkeep
