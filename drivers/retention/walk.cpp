#include "drivers/retention/walk.h"

#include <fmt/core.h>

#include "drivers/db/probe.h"

namespace ebbkeep::retention {
namespace {

/// A backlog below this is not worth weighing up: the time index finds it at once.
constexpr std::int64_t sample_rows = 1000;

/// For a MySQL table with neither key nor time index, where nothing can say where a row is: each batch takes the
/// first expired rows that a scan meets.
class ScanWalk final : public Walk {
 public:
  std::optional<Window> next(const Scope& scope, std::int64_t limit) override {
    if (done_) return std::nullopt;
    const auto count = [&](const std::string& rows) {
      return scope.session.db.value(fmt::format("SELECT count(*) FROM (SELECT 1 FROM {}) s", rows)).integer();
    };
    // An exact limit stops the DELETE before it reaches the rows that the application is writing.
    const std::int64_t found = count(fmt::format("{} LIMIT {}", scope.rows(scope.terms.expired), limit));
    last_ = found < limit;
    return Window{.empty = found == 0, .first = found, .undated = last_ ? count(scope.rows(scope.terms.undated)) : 0};
  }

  void advance() override { done_ = last_; }
  void learn(const Window& /*window*/, std::int64_t deleted) override { done_ = done_ || deleted == 0; }

 private:
  bool last_ = false;
  bool done_ = false;
};

std::string before_cutoff(const Scope& scope) {
  return scope.rows(scope.terms.column + " < " + scope.terms.bound);
}

double estimated_backlog(const Scope& scope) {
  const std::string query = estimate_query(scope.session, before_cutoff(scope));
  return static_cast<double>(estimated_rows(probe(scope.session, {query}).front()));
}

/// Whether fetching the backlog through the index would visit more pages than the heap has.
bool heap_is_cheaper(const Scope& scope) {
  const Row sample = scope.session.db
                         .rows(fmt::format("SELECT count(*), count(DISTINCT (ctid::text::point)[0]), "
                                           "pg_relation_size({}) / current_setting('block_size')::int "
                                           "FROM (SELECT ctid FROM {} ORDER BY {} LIMIT {}) s",
                                           scope.part.oid, before_cutoff(scope), scope.terms.column, sample_rows))
                         .at(0);
  if (sample[0].integer() < sample_rows) return false;
  return estimated_backlog(scope) * sample[1].real() / sample[0].real() > sample[2].real();
}

/// InnoDB stores rows in key order, and reaching one through the time index costs several times more than passing one.
bool key_is_cheaper(const Scope& scope) {
  const double backlog = estimated_backlog(scope);
  return backlog >= sample_rows && backlog * 4 > static_cast<double>(scope.table.relation.estimated_rows);
}

}  // namespace

std::string Scope::rows(std::string_view condition, std::string_view index) const {
  const std::string hint = index.empty() || session.postgres() ? "" : " FORCE INDEX (" + session.db.quote(index) + ")";
  return fmt::format("{}{} WHERE {}", part.from, hint, all_of({part.filter, condition}));
}

Key Scope::row_key() const {
  return part.heap ? Key::address() : Key::of_rows(session.db.dialect(), table.relation, terms.time.name);
}

std::string Window::with(std::string_view expired) const {
  return all_of({where, by_time ? std::string(expired) : unindexed(expired)});
}

std::unique_ptr<Walk> choose_walk(const Scope& scope) {
  if (scope.part.heap) return scope.part.time_index && !heap_is_cheaper(scope) ? walk_times(scope) : walk_heap(scope);
  if (scope.session.postgres()) return walk_times(scope);
  const Index* key = identifying_index(scope.table.relation);
  if (key == nullptr) return scope.part.time_index ? walk_times(scope) : std::make_unique<ScanWalk>();
  const bool by_time =
      scope.part.time_index && (key->columns.front() == scope.terms.time.name || !key_is_cheaper(scope));
  return by_time ? walk_times(scope) : walk_keys(scope, key->name);
}

}  // namespace ebbkeep::retention
