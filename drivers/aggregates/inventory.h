#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/rollup/aggregate.h"
#include "drivers/db/session.h"

namespace ebbkeep {

/// Aggregates as observed: the declared ones, those that ebbkeep made, and every continuous aggregate.
struct Inventory {
  std::vector<Aggregate> aggregates;  ///< Lower levels first.
  Server server;
  Instant now;

  [[nodiscard]] Aggregate& declared(std::string_view name);
  /// The aggregate that a source is, if it is one.
  [[nodiscard]] Aggregate* aggregate_of(const Source& source);
};

/// In a fixed number of queries. With `around`, it may leave out aggregates that no chain of sources joins to that
/// relation. Changes nothing and waits for no user table.
Inventory inventory(Session& session, const Server& server, const std::optional<QualifiedName>& around = std::nullopt);

/// A probe for the width of a continuous aggregate's buckets, and its reader.
std::string width_query(const Session& session, const Aggregate& aggregate);
std::optional<Interval> read_length(const Value& value, const std::optional<TimeUnit>& unit);

}  // namespace ebbkeep
