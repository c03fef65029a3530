#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/model/catalog.h"
#include "core/purge/predicate.h"
#include "drivers/db/session.h"

// The one derivation of which rows have expired.
namespace ebbkeep {

/// What has expired at one moment, as SQL on unqualified columns. It serves to find and count rows. Removing them takes
/// a Removal.
struct ExpirySql {
  TimeColumn time;
  Expiry expiry;
  Instant now;
  Instant cutoff;                 ///< Of the shortest period: no younger row has expired.
  Instant last_cutoff;            ///< Of the longest period that ends.
  std::vector<Interval> periods;  ///< Each that ends, once.
  std::string column;
  std::string bound;       ///< `cutoff` as a literal that an index on the column can search by.
  std::string old_enough;  ///< The row is dated, and before `cutoff`.
  std::string expired;     ///< No NULL makes it true.
  std::string undated;     ///< In a form that an index can answer. Empty when no row can be so.
  std::string overdue;     ///< For how many microseconds an expired row has been so.
  /// Of the users' SQL in `expired`. Empty when time alone decides.
  std::optional<PredicateReach> reach;

  [[nodiscard]] bool reads_other_rows() const { return reach > PredicateReach::own_row; }
};

/// What one policy expires. It must have a retention, and the table a time column that fits.
ExpirySql expiry_sql(const Session& session, const Table& table, const Expiry& expiry, Instant now);

/// What the table's declaration and each of the policies all expire, or why that is nothing.
std::variant<ExpirySql, Problem> common_expiry_sql(const Session& session, const Table& table,
                                                   const std::vector<Expiry>& in_force, Instant now);

/// What a purge would be allowed, read without a lock. A table with no policy in force yet gets its declaration.
std::variant<ExpirySql, Problem> expected_expiry_sql(const Session& session, const Table& table, Instant now);

/// The time before which a purge would delete any row outright. Empty when that takes more than a row's time to tell,
/// or when the row would be archived.
std::optional<Instant> certain_cutoff(const Session& session, const Table& table, Instant now);

/// The rules in the order in which they decide: the first that matches a row gives its period.
std::vector<RetentionRule> longest_first(std::vector<RetentionRule> rules, const ExpirySql& terms);

/// The conditions that are not empty, joined by AND; `true` when there is none.
std::string all_of(std::initializer_list<std::string_view> conditions);
/// The same condition, in a form that tempts no planner to use an index for it.
std::string unindexed(std::string_view condition);

}  // namespace ebbkeep
