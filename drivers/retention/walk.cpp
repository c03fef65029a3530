#include "drivers/retention/walk.h"

#include <fmt/core.h>

#include "drivers/db/probe.h"

namespace ebbkeep::retention {

double estimated_backlog(const Scope& scope) {
  return static_cast<double>(
      estimated_rows(probe(scope.session, {estimate_query(scope.session, scope.before_cutoff())}).front()));
}

std::string Scope::before_cutoff() const {
  return rows(terms.column + " < " + terms.bound);
}

std::string Scope::rows(std::string_view condition, std::string_view index) const {
  const std::string hint = index.empty() ? "" : session.sql().force_index(session.db.quote(index));
  return fmt::format("{}{} WHERE {}", part.from, hint, all_of({part.filter, condition}));
}

Key Scope::row_key() const {
  return part.heap ? Key::address() : Key::of_rows(session.db.dialect(), table.relation, terms.time.name);
}

std::string Window::with(std::string_view expired) const {
  return all_of({where, by_time ? std::string(expired) : unindexed(expired)});
}

std::vector<Window> Window::pieces() const {
  if (!split) return {*this};
  return {{.where = split->first, .index = index}, {.where = split->second, .index = index}};
}

}  // namespace ebbkeep::retention
