#pragma once

#include <optional>
#include <string>

#include "core/model/declaration.h"

// The column `retention` of the policy in force: an interval, or a JSON object when the policy has `rules`,
// `retention_from`, `delete_with` or `unlink`. A process that knows only intervals fails on it, and so deletes nothing.
namespace ebbkeep {

std::optional<std::string> encode_periods(const Expiry& expiry);
void decode_periods(const std::optional<std::string>& stored, Expiry& expiry);

}  // namespace ebbkeep
