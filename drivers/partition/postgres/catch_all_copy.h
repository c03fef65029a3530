#pragma once

#include <string>
#include <vector>

#include "drivers/partition/postgres/script.h"

// Sorting the catch-all's rows into several partitions, so that no snapshot misses a row or sees it twice.
//
// All of its rows are copied into tables that are not attached yet, and those are frozen. The server freezes a row only
// once every snapshot sees it, and a hot standby replays that only once its own older snapshots have ended. One
// transaction then confirms that the catch-all's rows are still the same, drops it, and attaches the copies.
namespace ebbkeep::partition {

class CatchAllCopy {
 public:
  CatchAllCopy(Session& session, const Server& server, const Relation& table, const PartitionSet& set,
               Script::Copy script);

  /// Makes and freezes the copies. Throws Postponed if the catch-all is being written to, or an older snapshot lasts.
  /// Call it outside a transaction.
  void make();
  /// Throws Postponed unless the copies can take the catch-all's place. Call it with the table locked, and with the
  /// script as it would be written now.
  void confirm(const Script::Copy& script);

 private:
  /// Each returns the id of its transaction.
  std::string create();
  std::string fill();
  /// Waits a moment for the snapshots that do not see that transaction to end.
  void freeze(const std::string& transaction_id);
  /// Changes with any row's version, and when the catch-all is rewritten or gets a column.
  std::string read_row_versions();
  void require_same_rows();
  std::string read_oids();
  /// The number of rows, and a checksum of their keys and generated columns.
  std::string read_content(const std::string& from);

  Session& session_;
  Connection& db_;
  const Server& server_;
  const Relation& table_;
  const PartitionSet& set_;
  Script::Copy script_;
  std::string catch_all_;  ///< Quoted, as are the next.
  std::vector<std::string> copies_;
  std::string row_versions_;
  std::string content_;
  std::string oids_;
};

}  // namespace ebbkeep::partition
