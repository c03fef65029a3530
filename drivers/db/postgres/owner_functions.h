#pragma once

#include <map>
#include <string>

#include "core/model/catalog.h"
#include "drivers/db/connection.h"

// Work that cannot be confined as OwnerRights confines a statement is refused, if it would run a function with rights
// that the function's owner lacks.
namespace ebbkeep::postgres {

/// The relations whose mere reading would run such a function.
std::map<QualifiedName, Problem> find_unreadable(Connection& db, const Server& server);

/// From now on, a statement that names one of these relations throws Fault::privilege instead of being sent.
void refuse_statements_on(Connection& db, const std::map<QualifiedName, Problem>& relations);

/// What TimescaleDB is asked to do to a hypertable, in transactions of its own.
enum class Upkeep {
  compress,  ///< Runs the functions in its indexes.
  refresh,   ///< Of a continuous aggregate's storage: also those in its query, triggers and constraints.
};

/// Throws Fault::privilege if that would run such a function.
void refuse_owner_functions(Connection& db, const Server& server, const QualifiedName& hypertable, Upkeep upkeep);

}  // namespace ebbkeep::postgres
