#pragma once

#include <string_view>

#include "core/model/catalog.h"

namespace ebbkeep {

/// What a user's SQL can depend on. Ordered: each takes in the one before.
enum class PredicateReach {
  own_row,
  other_rows,  ///< It has a subquery.
  anything,    ///< It calls a function that ebbkeep does not know, or is written in a way that it cannot follow.
};

/// Judges by the text alone, and errs towards the wider reach.
PredicateReach predicate_reach(std::string_view sql, const Relation& table);

/// Whether it has that name as a word, in any case.
bool names_column(std::string_view sql, std::string_view column);

/// Whether it may compare the session's wall clock, such as NOW(), with a time that has no zone.
bool compares_wall_clock(std::string_view sql, const Relation& table);

}  // namespace ebbkeep
