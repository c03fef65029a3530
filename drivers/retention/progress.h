#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "core/purge/batch_size.h"
#include "drivers/retention/pass_extent.h"
#include "drivers/retention/purge.h"
#include "drivers/retention/walk.h"

namespace ebbkeep::retention {

using Clock = std::chrono::steady_clock;

inline Duration since(Clock::time_point start) {
  return std::chrono::duration_cast<Duration>(Clock::now() - start);
}

/// One way through one part.
struct PartScan {
  Part part;
  std::unique_ptr<Walk> walk;
  bool walked = false;
  std::vector<Window> leftovers;  ///< Behind the cursor, but one DELETE did not do for them.
  bool too_large = false;         ///< The last of them met the statement timeout.
  /// Windows to try once more, last first: their locks may be gone, or the rows that referred to theirs.
  std::vector<std::pair<Window, Skipped>> second_chances;
  bool careful = false;           ///< The last window had rows that were locked or could not go.
  Clock::time_point last_locked;  ///< When a window last had locked rows.
  bool segments_tried = false;
  bool stopped = false;  ///< A look found expired rows that the run may not remove.
  std::int64_t deleted = 0;
};

/// One way through a whole table, which may take many runs.
struct Pass {
  std::optional<PassExtent> extent;
  std::set<std::pair<QualifiedName, std::size_t>> finished;  ///< Parts, by their identity.
  std::optional<PartScan> scan;
  Skipped skipped;
  std::set<Pin> pins;
  std::int64_t deleted = 0;
  bool rows_moved = false;  ///< Updates may have moved expired rows behind a cursor.
  bool failed = false;
  Duration unindexed_work{};
};

/// What a PurgeCursor holds.
struct Progress {
  /// All else is forgotten when this changes.
  struct Basis {
    std::uint32_t oid = 0;
    Expiry declared;
    std::optional<Expiry> in_force;
    std::int64_t batch = 0;
    std::vector<std::string> indexes;

    bool operator==(const Basis&) const = default;
  };

  Basis basis;
  BatchSize size;
  Pass pass;
  Skipped last_skipped;  ///< By the last whole pass, as is the next.
  std::optional<std::int64_t> last_deleted;
  Clock::time_point rest_until;
};

}  // namespace ebbkeep::retention
