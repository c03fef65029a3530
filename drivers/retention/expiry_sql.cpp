#include "drivers/retention/expiry_sql.h"

#include <algorithm>
#include <functional>

#include <fmt/core.h>

#include "core/model/expiry.h"
#include "core/plan/mechanism.h"
#include "drivers/db/time_sql.h"

namespace ebbkeep {
namespace {

using Period = std::optional<Interval>;

/// Builds an ExpirySql. In the SQL that it writes, a line break after a user's text ends a trailing comment.
class Derivation {
 public:
  Derivation(const Session& session, const Table& table, const Expiry& common, Instant now)
      : session_(session), relation_(table.relation), dialect_(session.db.dialect()) {
    sql_.time = table.time().value();
    sql_.expiry = common;
    sql_.now = now;
    sql_.last_cutoff = sql_.cutoff = note(common.retention.value());
    sql_.column = session.db.quote(sql_.time.name);
    sql_.bound = cutoff_literal(session, sql_.time, sql_.cutoff);
    sql_.expired = sql_.old_enough = before_sql(session, sql_.time, sql_.column, sql_.cutoff);
    sql_.undated = undated_sql(dialect_, sql_.time, sql_.column, !relation_.column(sql_.time.name)->not_null);
    due_before_ = micros(sql_.cutoff);
    if (common.keep_where) require(fmt::format("({}\n) IS NOT TRUE", users_sql(*common.keep_where)));
  }

  /// Adds the periods that a policy gives to single rows.
  void add(const Expiry& policy) {
    if (!policy.rules.empty()) add_rules(policy);
    if (policy.retention_from)
      add_period(seconds_sql(dialect_, fmt::format("({}\n)", users_sql(*policy.retention_from))));
  }

  ExpirySql finish() {
    sql_.expired = "(" + sql_.expired + ")";
    sql_.overdue =
        fmt::format("({} - {})", due_before_, latest_micros_sql(dialect_, sql_.time, sql_.column, sql_.cutoff));
    return sql_;
  }

 private:
  static std::string micros(Instant instant) { return std::to_string(to_ticks(instant, TimeUnit::us)); }

  [[nodiscard]] Instant cutoff_of(const Interval& period) const { return sql_.time.cutoff(sql_.now, period); }

  Instant note(const Interval& period) {
    if (std::ranges::count(sql_.periods, period) == 0) sql_.periods.push_back(period);
    const Instant cutoff = cutoff_of(period);
    sql_.last_cutoff = std::min(sql_.last_cutoff, cutoff);
    return cutoff;
  }

  const std::string& users_sql(const std::string& text) {
    sql_.reach = std::max(sql_.reach.value_or(PredicateReach::own_row), predicate_reach(text, relation_));
    return text;
  }

  bool require(const std::string& condition) {
    if (std::ranges::count(conditions_, condition) > 0) return false;
    sql_.expired += " AND " + conditions_.emplace_back(condition);
    return true;
  }

  void add_rules(const Expiry& policy) {
    const std::vector<RetentionRule> rules = longest_first(policy.rules, sql_);
    const auto by_rule = [&](const std::function<std::string(const Period&)>& value) {
      std::string cases = "CASE";
      for (const auto& [where, period] : rules)
        cases += fmt::format(" WHEN ({}\n) THEN {}", users_sql(where), value(period));
      return fmt::format("{} ELSE {} END", cases, value(policy.unmatched));
    };
    const bool added = require(by_rule([&](const Period& period) -> std::string {
      if (!period) return "false";
      const Instant cutoff = note(*period);
      return cutoff >= sql_.cutoff ? "true" : "(" + before_sql(session_, sql_.time, sql_.column, cutoff) + ")";
    }));
    if (!added) return;
    due_before_ =
        fmt::format("least({}, {})", due_before_,
                    by_rule([&](const Period& period) { return period ? micros(cutoff_of(*period)) : "NULL"; }));
  }

  void add_period(const std::string& seconds) {
    // A zone's offset at the row's own time may differ from today's.
    const std::string now = micros(sql_.now - sql_.time.past_lag(sql_.now));
    const std::string due = fmt::format("({} - {} * 1000000.0)", now, seconds);
    if (require(fmt::format("CASE WHEN {} THEN ({} BETWEEN 1e-9 AND 1e12 AND {} < {}) IS TRUE ELSE false END",
                            dated_sql(dialect_, sql_.time, sql_.column), seconds,
                            latest_micros_sql(dialect_, sql_.time, sql_.column, sql_.now), due))) {
      due_before_ = fmt::format("least({}, {})", due_before_, due);
    }
  }

  const Session& session_;
  const Relation& relation_;
  Dialect dialect_;
  ExpirySql sql_;
  std::vector<std::string> conditions_;
  std::string due_before_;  ///< A row's own cutoff, in microseconds since 1970.
};

}  // namespace

ExpirySql expiry_sql(const Session& session, const Table& table, const Expiry& expiry, Instant now) {
  Derivation derivation(session, table, expiry, now);
  derivation.add(expiry);
  return derivation.finish();
}

std::variant<ExpirySql, Problem> common_expiry_sql(const Session& session, const Table& table,
                                                   const std::vector<Expiry>& in_force, Instant now) {
  std::variant<Expiry, Problem> common = table.declared.expiry;
  if (in_force.empty()) common = common_expiry(table.declared.expiry, std::nullopt, now);
  for (const Expiry& policy : in_force) {
    if (const auto* so_far = std::get_if<Expiry>(&common)) common = common_expiry(*so_far, policy, now);
  }
  if (const auto* problem = std::get_if<Problem>(&common)) return *problem;
  if (!table.time())
    return Problem{"its time column is missing or has the wrong type", "run: ebbkeep ensure --dry-run"};
  Derivation derivation(session, table, std::get<Expiry>(common), now);
  derivation.add(table.declared.expiry);
  for (const Expiry& policy : in_force) derivation.add(policy);
  return derivation.finish();
}

std::variant<ExpirySql, Problem> expected_expiry_sql(const Session& session, const Table& table, Instant now) {
  return common_expiry_sql(session, table, {at_least_the_job(table, table.in_force).value_or(table.declared.expiry)},
                           now);
}

std::optional<Instant> certain_cutoff(const Session& session, const Table& table, Instant now) {
  const auto expected = expected_expiry_sql(session, table, now);
  const auto* const terms = std::get_if<ExpirySql>(&expected);
  if (terms == nullptr || terms->reach || terms->expiry.archive_to) return std::nullopt;
  return terms->cutoff;
}

std::vector<RetentionRule> longest_first(std::vector<RetentionRule> rules, const ExpirySql& terms) {
  std::ranges::stable_sort(rules, {}, [&](const RetentionRule& rule) {
    return rule.retention ? terms.time.cutoff(terms.now, *rule.retention) : Instant::min();
  });
  return rules;
}

std::string all_of(std::initializer_list<std::string_view> conditions) {
  std::string sql;
  for (const std::string_view condition : conditions) {
    if (!condition.empty()) sql.append(sql.empty() ? "" : " AND ").append(condition);
  }
  return sql.empty() ? "true" : sql;
}

std::string unindexed(std::string_view condition) {
  return fmt::format("({}) IS TRUE", condition);
}

}  // namespace ebbkeep
