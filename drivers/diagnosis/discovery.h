#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/model/catalog.h"
#include "drivers/catalog/postgres/partman.h"
#include "drivers/db/session.h"

namespace ebbkeep {

/// A table or aggregate found in the database, whatever the configuration says.
struct DiscoveredTable {
  Table table;  ///< `declared` describes it as it is, and is `of_aggregate` for an aggregate.
  std::optional<AggregateDeclaration> aggregate;
  std::optional<PartmanTable> partman;  ///< Its settings there are not part of `table.declared`.
  bool nameable = true;                 ///< False when no declared name would lead to it.
  /// A hypertable, an aggregate that something refreshes, or in ebbkeep's record. The others are only candidates.
  bool managed = false;
  bool populated = true;
  bool zone_from_job = false;        ///< Its `time_zone` is the one in which its retention job runs.
  std::optional<std::int64_t> rows;  ///< An estimate. Set for large tables only, as is the next.
  std::optional<std::int64_t> bytes;
  /// Large tables with no time of their own that lose rows when this one does, each with its size.
  std::vector<std::string> large_children;

  [[nodiscard]] bool grows_large() const { return table.time() && (rows || !large_children.empty()); }
};

/// Hypertables, continuous aggregates, materialized views, pg_partman's tables, what ebbkeep has recorded, and large
/// tables that grow by time; in order of name. Changes nothing, and reads no more than a sample of any table.
std::vector<DiscoveredTable> discover_tables(Session& session, const Server& server);

/// The queue that the SQL functions write to, unless that is the default or there are none.
std::optional<QueueSettings> queue_in_use(Session& session, const Server& server);

/// `about 2,000,000 rows, 1.2 GB`, followed by its large children.
std::string describe_size(const DiscoveredTable& discovered);

}  // namespace ebbkeep
