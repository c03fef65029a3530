#include "drivers/aggregates/lost_rows.h"

#include <algorithm>
#include <sstream>

#include <fmt/core.h>

namespace ebbkeep {

std::string lost_rows_query(const Aggregate& aggregate, const ColumnClock& clock, const std::optional<Instant>& floor) {
  const Span span{floor.value_or(all_time.from), all_time.to};
  const auto bucket = [&](bool last) {
    return clock.seek(aggregate.storage, aggregate.bucket_column(), span, 0, last);
  };
  return fmt::format("SELECT CONCAT_WS(' ', ({}), ({}), ({}))", bucket(false), bucket(true),
                     clock.seek(aggregate.source.relation.name, clock.time().name, span));
}

std::optional<Instant> unknown_loss(const Value& answer, const ColumnClock& clock, const Grid& grid) {
  // CONCAT_WS skips NULLs: an empty aggregate leaves at most one number, and an empty source two.
  std::vector<Instant> times;
  std::istringstream numbers(answer.maybe_text().value_or(""));
  for (std::int64_t micros = 0; numbers >> micros;) times.emplace_back(Duration{micros});
  if (times.size() < 2) return std::nullopt;
  const Instant first_row = times.size() > 2 ? times[2] : all_time.to;
  if (grid.end_of(times[0]) > first_row) return std::nullopt;
  // The oldest row may have arrived after the removal, so its bucket becomes final too, even if the row is at its
  // start.
  return clock.instant(std::min(first_row + Duration{1}, grid.end_of(times[1])));
}

}  // namespace ebbkeep
