#include "drivers/partition/id_history.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/partition/bounds.h"

namespace ebbkeep::partition {
namespace {

constexpr std::ptrdiff_t ranges_per_window = 16;
/// Up to this many rows with ids beyond the sequence's, or `sample_rows` without a sequence, count as strays.
constexpr std::int64_t most_stray_ids = 1000;
constexpr std::int64_t sample_rows = 15;
constexpr std::int64_t deepest_sample = std::int64_t{1} << 20;
/// For a table with too few rows to show a rate.
constexpr std::int64_t default_width = 10'000;

template <class Rows>
std::vector<Position> sorted_times(const Rows& rows) {
  std::vector<Position> times;
  for (const auto& row : rows) {
    if (row.time) times.push_back(*row.time);
  }
  std::ranges::sort(times);
  return times;
}

}  // namespace

IdHistory::IdHistory(Session& session, const Table& table, const Key& key, const std::vector<Range>& ranges)
    : session_(session),
      table_(table),
      ranges_(ranges),
      name_(session.db.quote(table.relation.name)),
      id_(session.db.quote(key.column)) {}

std::vector<IdHistory::DatedId> IdHistory::read(const std::string& where, std::string_view direction,
                                                std::int64_t limit) {
  const std::optional<TimeColumn> time = table_.time();
  const ReadScope scope(session_.db);
  // JSON writes times in ISO 8601 whatever the session's style is.
  const std::string column = !time ? "NULL"
                             : session_.postgres()
                                 ? fmt::format("to_json({}) #>> '{{}}'", session_.db.quote(time->name))
                                 : session_.db.quote(time->name);
  std::vector<DatedId> rows;
  for (const Row& row : session_.db.rows(
           fmt::format("SELECT {0} AS ebbkeep_id, {1} AS ebbkeep_time FROM {2} WHERE {3} ORDER BY {0} {4} LIMIT {5}",
                       id_, column, name_, where, direction, limit))) {
    const Value& text = row["ebbkeep_time"];
    rows.push_back({position_of({}, row["ebbkeep_id"].text()).value(),
                    text.null() ? std::nullopt : position_of(time, text.text())});
  }
  return rows;
}

Position IdHistory::window_start(Position position) const {
  const std::ptrdiff_t below = std::ranges::upper_bound(ranges_, position, {}, &Range::lower) - ranges_.begin();
  return below > ranges_per_window ? ranges_[static_cast<std::size_t>(below - ranges_per_window)].lower : lowest;
}

std::string IdHistory::between(Position from, Position to) const {
  return fmt::format("{} BETWEEN {} AND {}", id_, std::max(from, lowest + 1), to);
}

Position IdHistory::present(const std::optional<Position>& generated) {
  const Position floor = generated ? *generated + 1 : lowest;
  const auto wanted = static_cast<std::size_t>(generated ? most_stray_ids : sample_rows) + 1;
  std::vector<DatedId> top;
  for (Position to = highest; top.size() < wanted;) {
    const Position from = std::max(window_start(to), floor);
    for (const DatedId& row : read(between(from, to), "DESC", static_cast<std::int64_t>(wanted - top.size()))) {
      top.push_back(row);
    }
    if (from == floor) break;
    to = from - 1;
  }
  if (top.size() == wanted) return top[sample_rows].id;
  return generated.value_or(top.empty() ? 0 : top[top.size() / 2].id);
}

std::int64_t IdHistory::width(Position present) {
  const Duration interval = nominal(table_.declared.partition_interval.value());
  const Position floor = window_start(present);
  std::vector<IdSample> samples;
  bool whole_history = false;
  Position from = present;
  for (std::int64_t newer = 0, skip = 0; newer <= deepest_sample;
       skip = std::max(newer, sample_rows + 1), newer += skip) {
    const ReadScope scope(session_.db);
    const Value start = session_.db.value(fmt::format(
        "SELECT {0} FROM {1} WHERE {2} ORDER BY {0} DESC LIMIT 1 OFFSET {3}", id_, name_, between(floor, from), skip));
    whole_history = start.null();
    if (whole_history) break;
    from = position_of({}, start.text()).value();
    const std::vector<Position> times = sorted_times(read(between(floor, from), "DESC", sample_rows));
    if (times.empty()) continue;
    samples.push_back({newer, from, times[times.size() / 2]});
    const Position newest = samples.front().time / 2;
    if (std::abs(newest - samples.back().time / 2) >= interval.count() / 2) break;
  }
  if (const std::optional<std::int64_t> ids = ids_per_interval(samples, interval, whole_history)) return *ids;
  const Range last = ranges_.empty() ? Range{} : ranges_.back();
  return last.lower < 0 || last.contains(present) ? default_width : last.upper - last.lower;
}

bool IdHistory::increases() {
  constexpr std::int64_t rows = 64;
  const std::vector<DatedId> first = read(between(lowest, highest), "ASC", rows);
  const std::vector<DatedId> last = read(between(lowest, highest), "DESC", rows);
  const std::vector<Position> early = sorted_times(first);
  const std::vector<Position> late = sorted_times(last);
  if (early.empty() || late.empty() || first.back().id >= last.back().id) return true;
  return early[early.size() * 3 / 4] <= late[late.size() / 4];
}

}  // namespace ebbkeep::partition
