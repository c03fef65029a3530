#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/plan/plan.h"
#include "core/purge/clock_watch.h"
#include "drivers/db/session.h"
#include "drivers/db/throttle.h"
#include "drivers/history/run_log.h"

namespace ebbkeep {
namespace retention {
struct Progress;
}

/// Rows that a pass over the table has met and left.
struct Skipped {
  std::int64_t pinned = 0;
  std::int64_t locked = 0;
  std::int64_t undated = 0;

  bool operator==(const Skipped&) const = default;
};

/// A reason why expired rows stay.
struct Pin {
  std::string table;  ///< Whose rows refer to them.
  std::string constraint;
  std::optional<std::string> delete_with;  ///< The entry that would free them, as is the next.
  std::optional<std::string> unlink;
  std::string refusal;  ///< In place of all those, the server's own words.

  auto operator<=>(const Pin&) const = default;
};

/// `holds (holds_event_id_fkey)`
std::string to_string(const Pin& pin);
/// `: holds (holds_event_id_fkey), notes (...)`, or nothing.
std::string name_pins(const std::set<Pin>& pins);
/// The line of the declaration that would free the rows. Empty when they go once the other rows have expired.
std::string remedy_for(const Pin& pin);

struct PurgeReport {
  std::int64_t deleted_rows = 0;  ///< With those of dropped chunks and partitions.
  bool estimated = false;         ///< A large one's rows were taken from statistics.
  std::int64_t dropped = 0;       ///< Chunks or partitions.
  std::int64_t batches = 0;       ///< Those that deleted or dropped anything.
  Skipped skipped;                ///< Since the pass began, which may be several runs ago.
  std::set<Pin> pins;
  std::vector<OtherRows> other_tables;
  std::optional<Instant> cutoff;
  std::optional<std::string> archive;
  bool chunks = false;                   ///< What it drops are chunks.
  std::optional<std::string> undropped;  ///< Why one of them was purged by rows instead.
  std::set<std::string> uncounted;       ///< A sentence for each aggregate that lacks some late rows.
  Duration took{};

  bool more = false;                 ///< The run ended with backlog left.
  bool unsettled = false;            ///< The pass is over, but another might delete more at the same cutoff.
  bool idle = false;                 ///< Nothing happened that is worth a log line.
  std::optional<std::string> note;   ///< Why the table was left alone, where that is as it should be.
  std::optional<Hold> hold;          ///< Why it paused.
  std::optional<Problem> blocked;    ///< Why it may not delete.
  std::optional<std::string> error;  ///< Why it failed, after deleting `deleted_rows`.

  /// Adds the report of the next run.
  void extend(const PurgeReport& next);
  void add_other_tables(const std::vector<OtherRows>& more_rows);
};

/// Where a table's purge has got to. The caller keeps it between runs.
struct PurgeCursor {
  std::shared_ptr<retention::Progress> progress;
  /// Deleted by a run that ended in an exception. The next report includes them.
  std::int64_t unreported_rows = 0;
};

/// Writes the queued rows that may update rows from before the cutoff. It throws like PurgeRun::go if one is left.
using DrainExpired = std::function<void(Session&, const Catalog&, const Table&, Instant cutoff)>;

/// Whether a queued write could keep an expired row of the table, or change what is archived of it.
bool awaits_queued_writes(const Table& table);

struct PurgeOptions {
  /// A run in the background shares its worker, so it is also bounded in time, and does not soon repeat a finished
  /// pass over a table without a time index.
  bool background = true;
  bool whole_table = false;                 ///< Reads old rows again even if a recent pass found them kept.
  ClockWatch* clock = nullptr;              ///< The process's own, if it outlives a run.
  std::optional<std::int64_t> max_batches;  ///< In place of the declared number.
  const PurgeReport* earlier = nullptr;     ///< The command's runs so far, which `status` shows as one with this.
  /// Makes the run for a table with a file archive, and returns whether nothing is left. It throws like PurgeRun::go.
  std::function<bool(Session&, const Catalog&, const Table&, const PurgeOptions&, RunLog&, PurgeReport&)>
      export_expired;
  DrainExpired drain_expired;                    ///< Needed where `awaits_queued_writes`.
  std::function<void(std::int64_t)> on_deleted;  ///< Called with each batch's rows.
};

/// One bounded retention run on one table, noted in the history. It never sleeps on a hold, but returns. Throws only
/// errors that end the session.
PurgeReport purge(Session& session, const Catalog& catalog, const Table& table, PurgeCursor& cursor,
                  const PurgeOptions& options = {});

/// Why a table has nothing to purge whatever its rows: it is absent, keeps everything, or someone has paused its job.
std::optional<std::string> left_alone(Session& session, const Table& table, const Server& server);

/// One line for a log.
std::string to_string(const PurgeReport& report);

/// How far behind a table's retention is, by its declaration.
struct Backlog {
  std::optional<std::int64_t> rows;  ///< An estimate. Empty when it could not be read, as is the next.
  std::optional<Duration> overdue;   ///< How long the oldest row that should be gone has been expired.
  bool none = false;                 ///< A purge would certainly find nothing to do.
};

/// One Backlog for each of the catalog's tables. Never scans a large table.
std::vector<Backlog> measure_backlog(Session& session, const Catalog& catalog);

}  // namespace ebbkeep
