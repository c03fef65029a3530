#include <algorithm>

#include <fmt/core.h>

#include "core/time/format.h"
#include "drivers/aggregates/aggregates.h"
#include "drivers/aggregates/column_clock.h"
#include "drivers/aggregates/inventory.h"

namespace ebbkeep {

std::vector<AggregateProblem> future_watermarks(Session& session, const Server& server) {
  std::vector<AggregateProblem> problems;
  if (server.timescale != Timescale::full) return problems;
  const std::vector<Row> rows = session.db.rows(sql_file("aggregates/postgres/watermarks.sql"));
  if (rows.empty()) return problems;
  const Inventory observed = inventory(session, server);
  for (const Row& row : rows) {
    const QualifiedName name{row["view_schema"].text(), row["view_name"].text()};
    const auto aggregate =
        std::ranges::find(observed.aggregates, name, [](const Aggregate& each) { return each.relation.name; });
    const std::optional<TimeColumn> time =
        aggregate != observed.aggregates.end() ? aggregate->source.time() : std::nullopt;
    const std::optional<std::int64_t> watermark = row["watermark"].maybe_integer();
    if (!time || !watermark || *watermark <= 0) continue;
    const ColumnClock clock(session, *time);
    const Instant until =
        clock.instant(Instant{time->unit ? nominal(from_ticks(*watermark, *time->unit)) : Duration{*watermark}});
    if (until <= observed.now) continue;
    problems.push_back(
        {aggregate->declared.name,
         {fmt::format(
              "it is a real-time aggregate whose watermark is in the future, so it shows no row that arrives before {} "
              "until that row's bucket is refreshed",
              format_instant(until)),
          "wait until then, or create it again WITH NO DATA and refresh only buckets that are over"}});
  }
  return problems;
}

}  // namespace ebbkeep
