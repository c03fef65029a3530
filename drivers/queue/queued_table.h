#pragma once

#include <functional>
#include <optional>
#include <string>

#include "drivers/history/run_log.h"
#include "drivers/queue/drain.h"
#include "drivers/queue/queue.h"

// What the two dialects' drains and writers share.
namespace ebbkeep {

/// A declared table, with the queue that holds its rows.
struct QueuedTable {
  const Table& table;
  const Server& server;
  TimeColumn time;
  Queue queue;
  std::optional<Instant> cutoff = {};  ///< A purge would delete the rows before it, so they are not written.
  OnRows on_done = {};
  RunLog* log = nullptr;

  [[nodiscard]] const std::string& name() const { return table.declared.name; }
  [[nodiscard]] const WriteRule& rule() const { return table.declared.writes; }
  [[nodiscard]] bool key_has_time() const;
  /// Inside the transaction that wrote or failed a batch of rows: adds them to the drain's entry in the history.
  void log_rows(Session& session, const DrainReport& batch) const;
};

inline constexpr std::string_view expired_error = "the row is older than the table's retention";

/// Why no row can be written to a table.
std::optional<Problem> write_obstacle(const Table& table, const Server& server);

/// Keeps an online conversion from starting until the transaction ends. False when one is under way.
bool hold_off_conversion(Session& session, const Table& table);

/// Runs `work`, and puts in the report any error that does not end the session.
void reporting_errors(DrainReport& report, const std::function<void()>& work);

}  // namespace ebbkeep
