#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/drain/write_strategy.h"
#include "core/model/catalog.h"
#include "drivers/db/session.h"
#include "drivers/db/throttle.h"

namespace ebbkeep {

/// What a drain did in one chunk, or in the chunks that share a range of time.
struct ChunkReport {
  std::string chunk;
  WriteStrategy strategy = WriteStrategy::plain;
  bool fell_back = false;    ///< Opening was cheaper, but could not get its lock.
  double touched_share = 0;  ///< Of the compressed batches, as estimated.
  std::int64_t written_rows = 0;
  std::int64_t failed_rows = 0;
};

struct DrainReport {
  std::int64_t written_rows = 0;
  std::int64_t failed_rows = 0;
  std::int64_t skipped_rows = 0;  ///< A trigger or a rule discarded them, as it would have a direct write.
  std::vector<ChunkReport> chunks;
  std::int64_t compacted_chunks = 0;    ///< Recompressed, or freed of dead space.
  std::int64_t uncompacted_chunks = 0;  ///< Left for the next drain, because of a lock or an old snapshot.
  std::set<std::string> uncounted;      ///< A sentence for each aggregate that could not count some late rows.
  std::optional<Hold> hold;             ///< Why it paused with rows left.
  bool converting = false;              ///< It paused for an online conversion.
  bool more = false;                    ///< Calling again at once would do more.
  bool idle = false;                    ///< Nothing happened that is worth a log line.
  std::optional<std::string> error;     ///< Why it stopped, after writing `written_rows`.

  /// The rows that are no longer pending.
  [[nodiscard]] std::int64_t finished_rows() const { return written_rows + failed_rows + skipped_rows; }
  [[nodiscard]] bool needs_compaction() const { return uncompacted_chunks > 0; }
  /// Adds the report of a later or a parallel share.
  void add(const DrainReport& other);
};

/// Hears of the rows that each transaction wrote or failed, on whichever thread ran it.
using OnRows = std::function<void(std::int64_t)>;

/// A bounded share of one table's backlog, recorded in the history. Throws only errors that end the session.
DrainReport drain(
    Session& session, const Catalog& catalog, const Table& table, const OnRows& on_done = [](std::int64_t) {});

/// A purge's `DrainExpired`. Rows that are queued while it works are left for the next call.
void drain_expired(Session& session, const Catalog& catalog, const Table& table, Instant cutoff);

/// The declared names for which `drain` may have something to do. Changes nothing, in a fixed number of queries.
std::set<std::string> tables_to_drain(Session& session, const Catalog& catalog);

/// One line for a log, with each chunk's strategy.
std::string to_string(const DrainReport& report);

}  // namespace ebbkeep
