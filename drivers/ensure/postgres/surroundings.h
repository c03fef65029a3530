#pragma once

#include <string>
#include <vector>

#include "core/plan/planner.h"
#include "drivers/db/session.h"

namespace ebbkeep::postgres {

/// A table whose facts are being gathered.
struct Subject {
  const Table* table = nullptr;
  Facts* facts = nullptr;
  /// For a table with many partitions or chunks, each of them as a FROM clause names it. One query on the table would
  /// lock them all, and can exhaust the server's lock table.
  std::vector<std::string> members;
};

/// Fills in what the catalog says about the tables' jobs, publications, materialized views, members and owners.
void read_surroundings(Session& session, const Server& server, std::vector<Subject>& subjects);

}  // namespace ebbkeep::postgres
