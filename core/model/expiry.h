#pragma once

#include <optional>
#include <string>
#include <variant>

#include "core/model/catalog.h"

// Comparing one expiry rule with another.
namespace ebbkeep {

/// Whether `next` could remove, on some date, a row that `previous` keeps or would archive.
bool expires_sooner(const Expiry& next, const Expiry& previous);

/// What both rules expire at `now`: the earlier cutoff's retention and both `keep_where` predicates. A problem when
/// that is nothing, or when they cannot be compared.
std::variant<Expiry, Problem> common_expiry(const Expiry& declared, const std::optional<Expiry>& in_force, Instant now);

/// `retention 90 days -> 9 days, keep_where removed`
std::string describe_change(const std::optional<Expiry>& previous, const Expiry& next);

}  // namespace ebbkeep
