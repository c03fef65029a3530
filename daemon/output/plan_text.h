#pragma once

#include <string>

#include "core/plan/plan.h"

// Plans in words, for the commands and the log alike.
namespace ebbkeep {

/// `1,200 rows, 3.1 MB` to convert, or `expires about 90 rows`; empty when a step touches no rows.
std::string stakes(const Step& step);

/// `deletes from holds: 40 rows`
std::string to_string(const Consequence& consequence);

/// `summary (risk, stakes); apply it with: command`
std::string describe_waiting(const Plan& plan, const Step& step);

/// Replaces the like plans of one pattern's tables with one, named after the pattern, whose figures are their sums.
std::vector<Plan> merge_pattern_plans(const Config& config, const std::vector<Plan>& plans);

/// Why plain `ensure` leaves a large table unconverted, and the two ways on.
Problem too_large(const Plan& plan, const Step& conversion);

}  // namespace ebbkeep
