#pragma once

#include <optional>

#include <nlohmann/json.hpp>

#include "core/plan/plan.h"

// `--json` output. Keys are snake_case, times are RFC 3339 in UTC, and durations are `*_seconds`.
namespace ebbkeep {

using Json = nlohmann::ordered_json;

/// Prints the command's one document.
void print_json(const Json& document);

void to_json(Json& json, const Problem& problem);
void to_json(Json& json, const Plan& plan);

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}
Json or_null(const std::optional<Instant>& instant);
Json or_null(const std::optional<Duration>& duration);
Json or_null(const std::optional<Interval>& interval);

}  // namespace ebbkeep
