#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/model/catalog.h"
#include "drivers/db/session.h"

// ebbkeep's own bookkeeping. All of it needs the tables that prepare_schema creates (Server::format > 0).
namespace ebbkeep {

struct RecordEntry {
  Record record;
  std::optional<Expiry> in_force;
};

/// Every recorded table, declared or not; or only one.
std::map<QualifiedName, RecordEntry> read_records(Session& session, const std::optional<QualifiedName>& only = {});

/// Reads a table's entry and keeps it from changing until the transaction ends.
std::optional<RecordEntry> lock_entry(Session& session, const QualifiedName& table);

/// Waits for the transactions that hold the entry, and keeps new ones out until this one ends.
void claim_entry(Session& session, const QualifiedName& table);

/// Statements that store a record (all but `converting`) and a policy in force.
std::string record_sql(const Session& session, const QualifiedName& table, const Record& record);
std::string in_force_sql(const Session& session, const QualifiedName& table, const Expiry& expiry);

/// The latest cutoff that ebbkeep has applied to a table or seen a native job given. A live job reaches further.
/// This moves that horizon forward, never back. `cutoff` is SQL for a time.
std::string advance_horizon_sql(const Session& session, const QualifiedName& table, std::string_view cutoff);

struct LastRun {
  std::string name;
  std::string task;  ///< `retention`, `drain` or `refresh`.
  Instant finished_at;
  bool succeeded = false;
  std::string summary;
};

/// Notes how a task just ended, for `status`.
void record_run(Session& session, std::string_view task, std::string_view name, bool succeeded,
                std::string_view summary);
std::string record_run_sql(const Session& session, std::string_view task, std::string_view name, bool succeeded,
                           std::string_view summary);
std::vector<LastRun> read_runs(Session& session);

// SQL for any of ebbkeep's own tables.

using Assignments = std::vector<std::pair<std::string, std::string>>;

/// The time at which a statement runs.
std::string now_sql(const Session& session);
/// True for the row about a relation.
std::string key_sql(const Session& session, const QualifiedName& table, std::string_view alias = "");
/// `INSERT` of one row of SQL values that replaces the row with the same first `keys` columns.
std::string upsert_sql(const Session& session, std::string_view own_table, std::size_t keys, const Assignments& values);

}  // namespace ebbkeep
