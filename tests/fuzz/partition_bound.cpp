#include <array>
#include <cstdlib>

#include "core/partition/bounds.h"

using namespace ebbkeep;
using namespace ebbkeep::partition;

/// Any text is no bound, or one that can be given a label, whatever the column holds. Ids read back as written.
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  static const std::array<std::optional<TimeColumn>, 7> columns{
      std::nullopt,
      TimeColumn{.kind = TimeKind::instant, .zone = "America/New_York"},
      TimeColumn{.kind = TimeKind::date},
      TimeColumn{.kind = TimeKind::integer, .unit = TimeUnit::s},
      TimeColumn{.kind = TimeKind::integer, .unit = TimeUnit::ns},
      TimeColumn{.kind = TimeKind::uuidv7, .format = TimeFormat{TimeKind::uuidv7}},
      TimeColumn{.kind = TimeKind::snowflake, .format = TimeFormat{TimeKind::snowflake}}};
  for (const std::optional<TimeColumn>& time : columns) {
    const std::optional<Position> position = position_of(time, {data, size});
    if (!position) continue;
    if (range_label({.time = time}, *position).empty()) std::abort();
    if (!time && position_of(time, std::to_string(*position)) != position) std::abort();
  }
  return 0;
}
