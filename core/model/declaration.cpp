#include "core/model/declaration.h"

#include <algorithm>
#include <array>

namespace ebbkeep {
namespace {

struct UnitFacts {
  TimeUnit unit;
  std::string_view name;
  std::int64_t ticks_per_second;
};

constexpr std::array time_units{
    UnitFacts{TimeUnit::s, "s", 1},
    UnitFacts{TimeUnit::ms, "ms", 1'000},
    UnitFacts{TimeUnit::us, "us", 1'000'000},
    UnitFacts{TimeUnit::ns, "ns", 1'000'000'000},
};

const UnitFacts& facts(TimeUnit unit) {
  return *std::ranges::find(time_units, unit, &UnitFacts::unit);
}

}  // namespace

std::string_view to_string(TimeUnit unit) {
  return facts(unit).name;
}

std::optional<TimeUnit> parse_time_unit(std::string_view text) {
  const auto* const found = std::ranges::find(time_units, text, &UnitFacts::name);
  return found == time_units.end() ? std::nullopt : std::optional{found->unit};
}

std::int64_t ticks_per_second(TimeUnit unit) {
  return facts(unit).ticks_per_second;
}

std::int64_t ticks_in(Duration duration, TimeUnit unit) {
  const std::int64_t rate = ticks_per_second(unit);
  if (rate > 1'000'000) return std::min<std::int64_t>(duration.count(), INT64_MAX / 1000) * 1000;
  const std::int64_t micros_per_tick = 1'000'000 / rate;
  return (duration.count() + micros_per_tick - 1) / micros_per_tick;
}

Interval from_ticks(std::int64_t ticks, TimeUnit unit) {
  const std::int64_t rate = ticks_per_second(unit);
  constexpr std::int64_t ten_thousand_years = std::chrono::seconds{std::chrono::years{10'000}}.count();
  const std::chrono::seconds whole{std::clamp(ticks / rate, -ten_thousand_years, ten_thousand_years)};
  return from_duration(whole + Duration{ticks % rate * 1'000'000 / rate});
}

bool DailyWindow::contains(std::chrono::minutes time_of_day) const {
  return opens <= closes ? opens <= time_of_day && time_of_day < closes : opens <= time_of_day || time_of_day < closes;
}

const TableDeclaration* Config::table(std::string_view name) const {
  const auto found = std::ranges::lower_bound(tables, name, std::less<>{}, &TableDeclaration::name);
  return found != tables.end() && found->name == name ? &*found : nullptr;
}

const AggregateDeclaration* Config::aggregate(std::string_view name) const {
  const auto found = std::ranges::find(aggregates, name, &AggregateDeclaration::name);
  return found == aggregates.end() ? nullptr : &*found;
}

}  // namespace ebbkeep
