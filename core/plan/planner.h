#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/plan/mechanism.h"
#include "core/plan/partition_facts.h"
#include "core/plan/plan.h"

namespace ebbkeep {

/// Plain `ensure` converts tables up to this size in place.
inline constexpr std::int64_t in_place_limit = std::int64_t{100} << 20;

/// For a hypertable that declares none; also TimescaleDB's own default.
inline constexpr Interval default_chunk_interval{.days = 7};

/// A number of rows, counted or taken from statistics.
struct RowCount {
  std::optional<std::int64_t> rows;  ///< Empty when unknown.
  bool estimated = false;
};

/// What a plan depends on beyond the catalog's description of the table. Rows are read only for tables with steps.
struct Facts {
  bool may_convert = true;  ///< False plans for the table as it is.
  bool has_rows = true;
  RowCount rows;
  std::optional<std::int64_t> bytes;
  bool expires_rows = true;  ///< The declaration expires a row that exists.
  RowCount expired;
  bool undated_rows = false;               ///< NULL or infinite times.
  std::optional<double> rows_per_segment;  ///< In one chunk, under the declared layout.
  bool partition_keys_changed = false;     ///< Since they were recorded.
  JobEnvironment job;
  std::optional<PartitionFacts> partitions;  ///< Without them no step concerns partitions.
  /// Declared materialized views that read the table and hold rows. Each refresh rebuilds them from the rows left.
  std::vector<std::string> materialized_views;
  std::vector<Consequence> consequences;  ///< Of the declared retention, besides its total.
  /// Set when no row bears the time unit out, so that a person has to.
  std::optional<Problem> unconfirmed_unit;
  std::vector<Problem> problems;  ///< What makes deleting unsafe or impossible, such as a `keep_where` that fails.
};

/// What stops ebbkeep from touching the table at all: a missing column, a wrong type or a missing privilege.
std::vector<Problem> defects(const Table& table, const Server& server);

/// Why `archive`, which the configuration calls `declared`, could not take the table's rows whole.
std::vector<Problem> archive_defects(const Relation& table, const Relation& archive, const std::string& declared,
                                     const Server& server);

/// What to say of a relation whose rows `role` may not all reach.
Problem hidden_rows(const Relation& relation, const std::string& role);

/// Adds a problem for each of `names`, the value of the configuration key `key`, that is no column of the relation.
void require_columns(const Relation& relation, std::string_view key, const std::vector<std::string>& names,
                     std::vector<Problem>& problems);

/// That a PostgreSQL key lacks the column to partition by, with the SQL that would add it.
Problem key_obstacle(const Relation& relation, const Index& index, const std::string& time);

/// What stops a plain table from becoming a hypertable.
std::vector<Problem> conversion_obstacles(const Table& table, const Facts& facts);

/// What stops compression, and what stops `write` and the drain. Neither holds up retention.
std::vector<Problem> compression_obstacles(const Table& table, const Server& server);
std::vector<Problem> write_obstacles(const Table& table, const Server& server);

/// The steps from what was observed to what is declared. Pure.
Plan plan_table(const Table& table, const Server& server, const Facts& facts, const Config& config);

}  // namespace ebbkeep
