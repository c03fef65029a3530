#include "drivers/archive/restored_rows.h"

#include <algorithm>
#include <span>
#include <stdexcept>

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/archive/days.h"
#include "drivers/db/time_sql.h"

namespace ebbkeep::archive {
namespace {

/// Well under the number of fields that a query may have.
constexpr std::size_t samples_per_query = 500;

/// For samples of the same columns. Selects a field for each, which is NULL unless a row matches it.
std::string matches_sql(const Connection& db, const Relation& table, std::span<const Sample> samples) {
  std::vector<std::string> fields;
  std::map<std::string, std::vector<std::string>> values;
  for (const Sample& sample : samples) {
    std::vector<std::string> equal{"true"};
    for (std::size_t at = 0; at + 1 < sample.size(); at += 2) {
      values[sample[at]].push_back(db.literal(sample[at + 1]));
      equal.push_back(fmt::format("{} = {}", db.quote(sample[at]), values[sample[at]].back()));
    }
    fields.push_back(fmt::format("max(CASE WHEN {} THEN 1 END)", join(equal, " AND ")));
  }
  if (values.empty())
    return fmt::format("SELECT {} FROM (SELECT 1 FROM {} LIMIT 1) one", join(fields), db.quote(table.name));
  std::vector<std::string> among;
  among.reserve(values.size());
  for (const auto& [name, literals] : values)
    among.push_back(fmt::format("{} IN ({})", db.quote(name), join(literals)));
  return fmt::format("SELECT {} FROM {} WHERE {}", join(fields), db.quote(table.name), join(among, " AND "));
}

/// SQL for the last of the positions from `low` to `high` whose condition in `before` is not true of a row.
std::string bisect_sql(const std::vector<std::string>& before, std::size_t low, std::size_t high) {
  if (low == high) return std::to_string(low);
  const std::size_t middle = (low + high + 1) / 2;
  return fmt::format("CASE WHEN {} THEN {} ELSE {} END", before[middle], bisect_sql(before, low, middle - 1),
                     bisect_sql(before, middle, high));
}

}  // namespace

std::set<Sample> find_samples(Connection& db, const Relation& table, const std::vector<Sample>& samples) {
  std::map<std::vector<std::string>, std::vector<Sample>> by_columns;
  for (const Sample& sample : samples) {
    std::vector<std::string> names;
    for (std::size_t at = 0; at < sample.size(); at += 2) names.push_back(sample[at]);
    if (std::ranges::all_of(names,
                            [&](const std::string& name) { return table.column(name, db.dialect()) != nullptr; }))
      by_columns[names].push_back(sample);
  }
  std::set<Sample> found;
  for (const auto& [names, alike] : by_columns) {
    for (std::size_t start = 0; start < alike.size(); start += samples_per_query) {
      const auto some = std::span(alike).subspan(start, std::min(samples_per_query, alike.size() - start));
      const std::optional<Failure> failure = failure_of([&] {
        const Row matches = db.row(matches_sql(db, table, some));
        for (std::size_t i = 0; i < some.size(); ++i) {
          if (!matches.at(i).null()) found.insert(some[i]);
        }
      });
      // A column of the same name may have a type that cannot hold the value.
      if (failure && failure->fault != Fault::bad_row) throw std::runtime_error(failure->message);
    }
  }
  return found;
}

std::map<Day, std::int64_t> count_by_day(Session& session, const Relation& table, TimeColumn time,
                                         const std::set<Day>& days) {
  std::map<Day, std::int64_t> counts;
  if (days.empty()) return counts;
  if (time.whole_days() || (time.zoneless() && !time.zone)) time.zone = "UTC";
  std::set<Day> midnights = days;
  for (const Day day : days) {
    counts[day] = 0;
    midnights.insert(day + std::chrono::days{1});
  }
  const std::vector<Day> bounds(midnights.begin(), midnights.end());
  std::vector<std::string> before;
  before.reserve(bounds.size());
  for (const Day bound : bounds)
    before.push_back(bound <= first_day ? "false" : before_sql(session, time, session.db.quote(time.name), bound));
  for (const Row& row : session.db.rows(fmt::format("SELECT {}, count(*) FROM {} WHERE NOT ({}) AND ({}) GROUP BY 1",
                                                    bisect_sql(before, 0, bounds.size() - 2),
                                                    session.db.quote(table.name), before.front(), before.back()))) {
    const Day day = bounds.at(static_cast<std::size_t>(row.front().integer()));
    if (days.contains(day)) counts[day] = row.back().integer();
  }
  return counts;
}

}  // namespace ebbkeep::archive
