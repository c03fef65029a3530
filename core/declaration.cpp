#include "core/declaration.h"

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
