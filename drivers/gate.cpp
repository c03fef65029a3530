#include "drivers/gate.h"

#include <utility>

#include <fmt/core.h>

#include "core/expiry.h"
#include "drivers/ledger.h"
#include "drivers/time_sql.h"

namespace ebbkeep {
namespace {

std::string predicate(const Session& session, const TimeColumn& time, const Expiry& expiry, std::string_view bound) {
  const std::string column = session.db.quote(time.name);
  std::string sql = fmt::format("{} < {}", column, bound);
  if (time.is_epoch() || !session.postgres()) sql += " AND " + dated_sql(session.db.dialect(), time, column);
  if (expiry.keep_where) sql += fmt::format(" AND ({}\n) IS NOT TRUE", *expiry.keep_where);
  return "(" + sql + ")";
}

}  // namespace

std::string expired_sql(Session& session, const TimeColumn& time, const Expiry& expiry, Instant cutoff) {
  return predicate(session, time, expiry, cutoff_literal(session, time, cutoff));
}

// No parentheses enclose the predicate, so one that would break out of them does not parse.
std::string keep_where_query(const Session& session, const Relation& relation, std::string_view keep_where) {
  return fmt::format("SELECT 1 FROM {} WHERE CASE WHEN {}\n THEN true END LIMIT 0", session.db.quote(relation.name),
                     keep_where);
}

std::string median_query(const Session& session, const Relation& relation, const TimeColumn& time) {
  const std::string column = session.db.quote(time.name);
  const auto rows = [&](std::string_view sampling, int limit) {
    return fmt::format("(SELECT {0} AS v FROM {1}{2} WHERE {0} <> 0 LIMIT {3})", column,
                       session.db.quote(relation.name), sampling, limit);
  };
  std::string sample = rows("", 1001);
  if (session.postgres() && relation.kind == RelationKind::table && relation.estimated_rows > 20'000) {
    const double percent = 100 * 4000.0 / static_cast<double>(relation.estimated_rows);
    sample =
        fmt::format("({} UNION ALL {})", sample, rows(fmt::format(" TABLESAMPLE SYSTEM ({:.9f})", percent), 20'000));
  }
  return fmt::format(
      "SELECT v FROM (SELECT v, row_number() OVER (ORDER BY v) AS n, count(*) OVER () AS total FROM {} s) r "
      "WHERE n * 2 >= total ORDER BY n LIMIT 1",
      sample);
}

std::optional<Problem> implausible_unit(const TimeColumn& time, const Value& median) {
  if (median.null()) return std::nullopt;
  constexpr double year_2000 = 946'684'800;
  constexpr double year_2101 = 4'133'980'800;
  const auto seconds = [&](TimeUnit unit) { return median.real() / static_cast<double>(ticks_per_second(unit)); };
  const auto plausible = [&](TimeUnit unit) { return seconds(unit) >= year_2000 && seconds(unit) < year_2101; };
  const TimeUnit declared = time.unit.value();
  if (plausible(declared)) return std::nullopt;
  Problem problem{fmt::format("with time_unit = \"{}\" the median of {} ({}) is {}", to_string(declared), time.name,
                              median.text(), seconds(declared) < year_2000 ? "before 2000" : "after 2100"),
                  "check that the column holds times since 1970"};
  for (const TimeUnit unit : {TimeUnit::s, TimeUnit::ms, TimeUnit::us, TimeUnit::ns}) {
    if (plausible(unit)) problem.remedy = fmt::format("its values look like time_unit = \"{}\"", to_string(unit));
  }
  return problem;
}

std::variant<Permit, Problem> Gate::open(Session& session, Transaction& /*transaction*/) {
  const std::optional<TimeColumn> time = table_.time();
  if (!time) return Problem{"its time column is missing or has the wrong type", "run: ebbkeep ensure --dry-run"};
  const std::optional<LedgerEntry> entry = lock_entry(session, table_.relation.name);
  if (entry && entry->record.converting) {
    return Problem{"an online conversion is under way",
                   "finish it with ebbkeep ensure --online, or abandon it with ebbkeep cleanup"};
  }
  const auto common = common_expiry(table_.declared.expiry, entry ? entry->in_force : std::nullopt, now_);
  if (const auto* problem = std::get_if<Problem>(&common)) return *problem;

  Permit permit;
  permit.expiry_ = std::get<Expiry>(common);
  if (last_) {
    if (permit.expiry_ == granted_) return *last_;
    // What the run has been told to keep stays kept.
    const auto narrowed = common_expiry(permit.expiry_, last_->expiry_, now_);
    if (const auto* problem = std::get_if<Problem>(&narrowed)) return *problem;
    granted_ = std::exchange(permit.expiry_, std::get<Expiry>(narrowed));
  } else {
    if (const auto& keep_where = table_.declared.expiry.keep_where) {
      session.db.run(keep_where_query(session, table_.relation, *keep_where));
    }
    if (time->is_epoch()) {
      const Value median = session.db.value(median_query(session, table_.relation, *time));
      if (const std::optional<Problem> problem = implausible_unit(*time, median)) return *problem;
    }
    granted_ = permit.expiry_;
  }
  permit.cutoff_ = now_ - permit.expiry_.retention.value();
  permit.bound_ = cutoff_literal(session, *time, permit.cutoff_);
  permit.expired_ = predicate(session, *time, permit.expiry_, permit.bound_);
  last_ = permit;
  return permit;
}

}  // namespace ebbkeep
