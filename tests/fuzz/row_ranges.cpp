#include "core/archive/row_ranges.h"

#include <cstdlib>
#include <stdexcept>

using namespace ebbkeep::archive;

/// Any text is refused, or gives rows that can be counted and that print back to themselves.
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  RowRanges ranges;
  try {
    ranges = RowRanges::parse({data, size});
  } catch (const std::invalid_argument&) {
    return 0;
  }
  RowRanges twice = RowRanges::parse(ranges.text());
  twice.add(ranges);
  if (twice.text() != ranges.text() || ranges.size() < 0 || ranges.contains(-1)) std::abort();
  return 0;
}
