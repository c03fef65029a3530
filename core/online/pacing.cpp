#include "core/online/pacing.h"

#include <algorithm>

namespace ebbkeep {
namespace {

constexpr std::int64_t piece_bytes = std::int64_t{4} << 20;
constexpr std::int64_t bulk_index_limit = std::int64_t{16} << 30;
constexpr std::int64_t usual_rows_per_page = 100;
constexpr std::int64_t beyond_any_heap = 0xFFFFFFFF;
constexpr Duration slow_commit = std::chrono::milliseconds{50};
constexpr Duration longest_pause = std::chrono::seconds{2};

}  // namespace

std::int64_t pages_per_piece(const HeapSize& heap, const Limits& limits) {
  const std::int64_t pages = std::max<std::int64_t>(heap.pages, 1);
  std::int64_t piece = piece_bytes / std::max(heap.bytes / pages, page_bytes);
  if (limits.max_rows_per_second) {
    const std::int64_t rows_per_page = heap.rows > 0 ? (heap.rows + pages - 1) / pages : usual_rows_per_page;
    piece = std::min(piece, *limits.max_rows_per_second / rows_per_page);
  }
  return std::max<std::int64_t>(piece, 1);
}

std::vector<PageRange> page_ranges(const HeapSize& heap, const std::vector<PageRange>& omitted) {
  // Reading is cheaper than copying.
  const std::int64_t length = 2 * pages_per_piece(heap, {});
  std::vector<PageRange> ranges;
  std::int64_t first = 0;
  for (const PageRange& gap : omitted) {
    for (; first < gap.first; first += length) ranges.push_back({first, std::min(first + length, gap.first)});
    first = gap.end;
  }
  for (; first + length < heap.pages; first += length) ranges.push_back({first, first + length});
  ranges.push_back({first, beyond_any_heap});
  return ranges;
}

Duration pause_after_commit(Duration commit_time) {
  return commit_time < slow_commit ? Duration{} : std::min(3 * commit_time, longest_pause);
}

bool builds_indexes_last(const HeapSize& heap, const Limits& limits) {
  return !limits.max_rows_per_second && heap.pages * page_bytes <= bulk_index_limit;
}

Duration lock_budget(int attempt, const Limits& limits, Duration deadlock_timeout) {
  const Duration whole = std::min(limits.lock_timeout, deadlock_timeout / 2);
  return whole / (attempt < 2 ? 4 : attempt < 4 ? 2 : 1);
}

}  // namespace ebbkeep
