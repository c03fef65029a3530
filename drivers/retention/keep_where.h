#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/model/catalog.h"
#include "drivers/db/probe.h"

// A `keep_where` that the server runs without complaint can still keep less than its author meant.
namespace ebbkeep {

/// A probe that fails unless `keep_where` is one whole predicate that a DELETE on the relation can use, with no row
/// of another table hidden from it.
std::string keep_where_query(const Session& session, const Relation& relation, std::string_view keep_where);
/// The verdict on its answer.
std::optional<Problem> keep_where_flaw(const Answer& answer);

/// Call it straight after a statement with a `keep_where` on MySQL. MariaDB takes a value that it cannot read for
/// false, and only warns.
std::optional<Problem> keep_where_warning(Connection& db);

}  // namespace ebbkeep
