#pragma once

#include <functional>
#include <optional>
#include <string>

#include "drivers/queue/drain.h"

// What the two dialects' drains share.
namespace ebbkeep {

/// One table's rows in the queue.
struct QueuedTable {
  const Table& table;
  const Server& server;
  TimeColumn time;
  std::string queue;              ///< Quoted.
  std::optional<Instant> cutoff;  ///< Rows before it are older than the table's retention.
  OnRows on_done;

  [[nodiscard]] const std::string& name() const { return table.declared.name; }
  [[nodiscard]] const WriteRule& rule() const { return table.declared.writes; }
  [[nodiscard]] bool key_has_time() const;
};

inline constexpr std::string_view expired_error = "the row is older than the table's retention";

/// Why no row can be written to a table.
std::optional<Problem> write_obstacle(const Table& table, const Server& server);

/// Keeps an online conversion from starting until the transaction ends. False when one is under way.
bool hold_off_conversion(Session& session, const Table& table);

/// The SQLSTATE of an unknown column. Where a row named it, it is the row's fault.
inline constexpr std::string_view unknown_column = "42703";

/// Runs `work` under a savepoint. When it fails through a row's fault, or with the code `also_bad`, undoes it and
/// returns the error.
std::optional<std::string> try_rows(Connection& db, const std::function<void()>& work, std::string_view also_bad = "");

/// Runs `work`, and puts in the report any error that does not end the session.
void reporting_errors(DrainReport& report, const std::function<void()>& work);

namespace postgres {
void drain_round(Session& session, const QueuedTable& backlog, DrainReport& report);
/// Leaves every chunk that a drain has touched compressed and without dead space, as far as locks allow.
void compact_chunks(Session& session, const QueuedTable& backlog, DrainReport& report);
}  // namespace postgres

namespace mysql {
void drain_round(Session& session, const QueuedTable& backlog, DrainReport& report);
}  // namespace mysql

}  // namespace ebbkeep
