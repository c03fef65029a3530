#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/partition/ranges.h"
#include "drivers/db/session.h"

namespace ebbkeep::partition {

/// Reads from a table's newest rows how far its ids have come, and how fast. No query reaches more than a few
/// partitions.
class IdHistory {
 public:
  IdHistory(Session& session, const Table& table, const Key& key, const std::vector<Range>& ranges);

  /// The id that is being written. `generated` is the sequence's, which counts unless many rows lie beyond it.
  Position present(const std::optional<Position>& generated);
  /// How many ids a partition needs to last for the declared interval.
  std::int64_t width(Position present);
  /// False if the rows with the highest ids are not also the newest.
  bool increases();

 private:
  struct DatedId {
    Position id = 0;
    std::optional<Position> time;
  };

  std::vector<DatedId> read(const std::string& where, std::string_view direction, std::int64_t limit);
  /// Where the few ranges that end with the one at `position` start.
  [[nodiscard]] Position window_start(Position position) const;
  [[nodiscard]] std::string between(Position from, Position to) const;

  Session& session_;
  const Table& table_;
  const std::vector<Range>& ranges_;
  std::string name_;
  std::string id_;
};

}  // namespace ebbkeep::partition
