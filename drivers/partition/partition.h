#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/plan/partition_facts.h"
#include "drivers/db/session.h"

// Range partitions for tables that declare `partition_interval`. Dropping them is the purge's job. Call these
// functions outside a transaction.
namespace ebbkeep::partition {

/// What there is to do. Changes nothing.
PartitionFacts examine(Session& session, const Server& server, const Table& table);

/// The statements of the first transaction that `convert` or `maintain` would run now.
std::vector<std::string> preview(Session& session, const Server& server, const Table& table);

/// Makes a plain table partitioned, with the partitions that it needs.
void convert(Session& session, const Server& server, const Table& table);

/// Creates the partitions that are due, takes rows out of the catch-all, finishes what an interrupted run left, and
/// keeps the parent's statistics fresh. Returns a line for each thing done or put off. Leaves alone a table that is not
/// partitioned yet, or whose plan is blocked.
std::vector<std::string> maintain(Session& session, const Server& server, const Table& table);

/// Whether writers may be made to wait while many rows are copied, which only MySQL ever needs.
enum class Copying { few_rows, any };

/// Does the same for a step of a plan. Returns why it was put off, if it was.
std::optional<std::string> catch_up(Session& session, const Server& server, const Table& table, Copying copying);

/// How many partitions follow the one that is being written to, without a gap. Empty unless the table is partitioned
/// by a range of times or ids.
std::optional<std::int64_t> count_ahead(Session& session, const Server& server, const Table& table);

/// Every table of the database, declared or not, whose partitions end soon or have ended.
std::vector<std::pair<QualifiedName, Problem>> running_out(Session& session, const Server& server);

/// What interrupted runs have left on any table that needs ebbkeep's own objects.
std::vector<Problem> unfinished(Session& session, const Server& server);

}  // namespace ebbkeep::partition
