#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "drivers/db/session.h"

namespace ebbkeep {

struct Answer {
  Value value;  ///< The first field of the first row; NULL without one.
  std::optional<std::string> error;
  bool busy = false;  ///< The error was a lock timeout, so asking again may work.
};

/// Asks many independent read-only questions. One that fails or meets a lock costs only its
/// own answer. On PostgreSQL they share a fixed number of round trips, and each releases its locks before the next.
std::vector<Answer> probe(Session& session, const std::vector<std::string>& queries);

/// Probes gathered from several places, each with what to do with its answer. A reader may ask the next round's.
class Questions {
 public:
  using Reader = std::function<void(const Answer&)>;

  void ask(std::string query, Reader reader);
  void answer(Session& session);

 private:
  std::vector<std::string> queries_;
  std::vector<Reader> readers_;
};

/// A probe for the planner's guess at how many rows `SELECT 1 FROM <from_where>` returns, and its reader.
/// `distributed` says that Citus keeps the rows in shards, whose guesses are then added up.
std::string estimate_query(const Session& session, std::string_view from_where, bool distributed = false);
std::int64_t estimated_rows(const Answer& answer);

namespace postgres {
std::vector<Answer> answer_probes(Connection& db, const std::vector<std::string>& queries);
}
namespace mysql {
std::vector<Answer> answer_probes(Connection& db, const std::vector<std::string>& queries);
}

}  // namespace ebbkeep
