#pragma once

#include <cstdint>
#include <vector>

#include "core/model/declaration.h"

// How the online copy of a table divides its work and how long it may make the application wait.
namespace ebbkeep {

inline constexpr std::int64_t page_bytes = 8192;

struct HeapSize {
  std::int64_t pages = 0;
  std::int64_t bytes = 0;  ///< With values stored out of line.
  std::int64_t rows = 0;   ///< From statistics; not positive when there are none.
};

/// How many heap pages one transaction copies: a few megabytes, and no more than a second of the allowed rate.
std::int64_t pages_per_piece(const HeapSize& heap, const Limits& limits);

/// Heap pages from `first` up to, and without, `end`.
struct PageRange {
  std::int64_t first = 0;
  std::int64_t end = 0;

  bool operator==(const PageRange&) const = default;
};

/// Ranges for one transaction each that cover a heap, however it grows, except for `omitted`, which is sorted.
std::vector<PageRange> page_ranges(const HeapSize& heap, const std::vector<PageRange>& omitted = {});

/// How long bulk work rests after a commit that took this long. The application's commits wait for the same disk, so a
/// slow one means that the disk needs time to catch up.
Duration pause_after_commit(Duration commit_time);

/// Building an index after the copy is much faster than filling it row by row, but it is one statement that can
/// neither pause nor resume. So it is for tables whose indexes take minutes at most, and not under a rate limit.
bool builds_indexes_last(const HeapSize& heap, const Limits& limits);

/// The time that one attempt, counted from 0, may spend on all the locks that stop the application. Early attempts
/// give up quickly. None lasts until the server looks for a deadlock, whose victim would be the application.
Duration lock_budget(int attempt, const Limits& limits, Duration deadlock_timeout);

}  // namespace ebbkeep
