#include "drivers/db/probe.h"

#include <cmath>

namespace ebbkeep::mysql {
namespace {

Value explained_rows(const Row& plan) {
  if (plan["rows"].null()) return 0;
  const double share = plan.has("filtered") && !plan["filtered"].null() ? plan["filtered"].real() / 100 : 1;
  return static_cast<std::int64_t>(std::llround(plan["rows"].real() * share));
}

Answer answer(Connection& db, const std::string& query) {
  try {
    return {.value = query.starts_with(db.sql().explain("")) ? explained_rows(db.row(query)) : db.value(query)};
  } catch (const DatabaseError& error) {
    // A deadlock has rolled the whole transaction back.
    if (error.ends_session() || (error.fault() == Fault::conflict && db.in_transaction())) throw;
    return {.error = error.what(), .busy = error.fault() == Fault::lock_timeout};
  }
}

}  // namespace

std::vector<Answer> answer_probes(Connection& db, const std::vector<std::string>& queries) {
  std::vector<Answer> answers;
  answers.reserve(queries.size());
  for (const std::string& query : queries) answers.push_back(answer(db, query));
  return answers;
}

}  // namespace ebbkeep::mysql
