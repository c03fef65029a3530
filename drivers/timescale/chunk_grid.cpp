#include "drivers/timescale/chunk_grid.h"

#include <fmt/core.h>

#include "core/plan/planner.h"

namespace ebbkeep {

double chunk_length(const TableDeclaration& declared) {
  const std::chrono::duration<double> length = nominal(declared.chunk_interval.value_or(default_chunk_interval));
  const std::optional<TimeUnit>& unit = declared.expiry.time.unit;
  return length.count() * static_cast<double>(unit ? ticks_per_second(*unit) : 1);
}

std::string chunk_number_sql(TimeKind kind, std::string_view value, double length) {
  if (kind == TimeKind::integer) return fmt::format("floor({}::float8 / {})", value, length);
  return fmt::format("floor(date_part('epoch', {}) / {})", value, length);
}

}  // namespace ebbkeep
