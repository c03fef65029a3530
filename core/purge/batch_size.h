#pragma once

#include <cstdint>
#include <optional>

#include "core/time/interval.h"

namespace ebbkeep {

/// How many rows the next batch may hold. It shrinks when batches are slow, and grows back to `most`.
class BatchSize {
 public:
  explicit BatchSize(std::int64_t most) : most_(most), rows_(most) {}

  [[nodiscard]] std::int64_t rows() const { return rows_; }
  /// Starts small, unless a batch has been timed: for rows that may each set off any amount of work.
  void start_small();
  /// A batch of this many rows took too many other rows or bytes with it.
  void too_heavy(std::int64_t rows);
  void finished(std::int64_t rows, Duration took);
  /// The server cancelled a batch after `took`. False when there is no smaller one to try.
  bool timed_out(Duration took);

 private:
  struct Timing {
    std::int64_t rows = 0;
    Duration took{};
  };

  std::int64_t most_;
  std::int64_t rows_;
  std::int64_t light_ = INT64_MAX;  ///< The most rows thought to be light enough. It creeps up again.
  Duration aim_ = std::chrono::milliseconds{250};
  Duration ceiling_ = Duration::max();  ///< Half the time that the server has been seen to allow.
  std::optional<Timing> last_;
};

}  // namespace ebbkeep
