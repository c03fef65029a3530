#include "core/online/space.h"

#include <algorithm>
#include <cmath>

#include "core/online/pacing.h"

namespace ebbkeep {
namespace {

// PostgreSQL's page layout.
constexpr double heap_page_room = page_bytes - 24;
constexpr double index_page_room = page_bytes - 40;
constexpr double line_pointer = 4;
constexpr double index_entry_header = 8;
constexpr double posting_entry = 6.2;
constexpr double toast_overhead = 1.07;  ///< Chunk headers, pages' unused ends and the TOAST table's index.

// InnoDB's.
constexpr double clustered_record_overhead = 5 + 6 + 7 + 1;
constexpr double secondary_record_overhead = 5 + 1;
constexpr double innodb_fill = 0.92;
constexpr double innodb_file_slack = 1.1;  ///< A file grows by whole extents, and keeps some free.
constexpr double smallest_innodb_file = 64 << 10;

double whole_pages(double pages) {
  return std::ceil(pages) * page_bytes;
}

double btree_bytes(const IndexShape& index, double key_width, double rows) {
  const double entry = std::ceil((index_entry_header + key_width) / 8) * 8 + line_pointer;
  double bytes = rows * entry;
  if (index.distinct_keys) bytes = std::min(bytes, *index.distinct_keys * entry + rows * posting_entry);
  return whole_pages(1.005 * bytes / (index_page_room * index.fill)) + page_bytes;
}

}  // namespace

CompactSize compact_heap_size(const HeapShape& heap) {
  const double rows = heap.staying_rows;
  const double row = heap.row_width + line_pointer;
  // On average, half a row's room is left over on each page.
  const double room = std::max(heap_page_room * heap.fill - row / 2, row);
  const double table = std::min(whole_pages(rows * row / room) + rows * heap.toast_width * toast_overhead,
                                static_cast<double>(heap.table_bytes));
  const double shrinkage = table / std::max(static_cast<double>(heap.table_bytes), 1.0);
  const double staying_share = heap.rows > 0 ? rows / heap.rows : 0;
  CompactSize size{.bytes = std::llround(table)};
  for (const IndexShape& index : heap.indexes) {
    const auto now = static_cast<double>(index.bytes);
    const double built =
        index.key_width ? std::min(btree_bytes(index, *index.key_width, rows), now * staying_share) : now * shrinkage;
    const std::int64_t bytes = std::llround(std::min(std::max<double>(built, page_bytes), now));
    size.bytes += bytes;
    size.largest_index = std::max(size.largest_index, bytes);
  }
  return size;
}

CompactSize compact_innodb_size(double rows, double row_width, const std::vector<double>& entry_widths) {
  double bytes = rows * (row_width + clustered_record_overhead) / innodb_fill;
  double largest = 0;
  for (const double width : entry_widths) {
    const double index = rows * (width + secondary_record_overhead) / innodb_fill;
    bytes += index;
    largest = std::max(largest, index);
  }
  return {std::llround(bytes * innodb_file_slack + smallest_innodb_file), std::llround(largest)};
}

bool PartSpace::worth_rebuilding() const {
  return gain() >= (128 << 10) && gain() >= bytes * 15 / 100;
}

void PartSpace::keep_share(double share) {
  staying_rows *= share;
  compact.bytes = std::llround(static_cast<double>(compact.bytes) * share);
  compact.largest_index = std::llround(static_cast<double>(compact.largest_index) * share);
}

bool worth_mentioning(std::int64_t gain, std::int64_t bytes) {
  return gain >= (std::int64_t{8} << 20) && gain >= bytes * 3 / 10;
}

}  // namespace ebbkeep
