#include "drivers/partition/mysql/expression.h"

#include <array>

#include <fmt/core.h>

#include "core/text/ascii.h"
#include "drivers/partition/literal.h"

namespace ebbkeep::partition {
namespace {

using namespace std::chrono;

/// TO_DAYS('1970-01-01')
constexpr days epoch_day{719'528};

}  // namespace

Expression Expression::parse(const std::string& text) {
  struct Form {
    std::string_view opening;
    std::size_t depth;
    Function function;
  };
  for (const Form& form :
       std::array{Form{"floor(unix_timestamp(", 2, Function::unix_timestamp},
                  Form{"unix_timestamp(", 1, Function::unix_timestamp}, Form{"to_days(", 1, Function::to_days},
                  Form{"to_seconds(", 1, Function::to_seconds}, Form{"year(", 1, Function::year}}) {
    if (!lower_case(text).starts_with(form.opening)) continue;
    return {text.substr(form.opening.size(), text.size() - form.opening.size() - form.depth), form.function};
  }
  return {text};
}

Expression Expression::for_key(const Key& key) {
  return {key.column, key.time && key.time->is_instant() ? Function::unix_timestamp : Function::none};
}

std::string Expression::clause(const Session& session, const Key& key) const {
  const std::string quoted = session.db.quote(column);
  if (function == Function::none) return fmt::format("RANGE COLUMNS ({})", quoted);
  // With fractions of a second, the function gives a decimal.
  return key.type == "timestamp" ? fmt::format("RANGE (UNIX_TIMESTAMP({}))", quoted)
                                 : fmt::format("RANGE (FLOOR(UNIX_TIMESTAMP({})))", quoted);
}

Position Expression::position(const Key& key, const std::string& bound) const {
  if (function == Function::none) return position_of(key.time, bound).value_or(lowest);
  const std::int64_t number = std::stoll(bound);
  if (function == Function::year)
    return Duration{sys_days{year{static_cast<int>(number)} / 1 / 1}.time_since_epoch()}.count();
  if (function == Function::to_days) return Duration{days{number} - epoch_day}.count();
  return Duration{function == Function::to_seconds ? seconds{number} - epoch_day : seconds{number}}.count();
}

std::string Expression::bound(Session& session, const Key& key, Position position) const {
  const Duration time{position};
  switch (function) {
    case Function::unix_timestamp:
      return std::to_string(ceil<seconds>(time).count());
    case Function::to_days:
      return std::to_string((ceil<days>(time) + epoch_day).count());
    case Function::to_seconds:
      return std::to_string((ceil<seconds>(time) + epoch_day).count());
    case Function::year:
      return std::to_string(static_cast<int>(year_month_day{sys_days{floor<days>(time)}}.year()));
    case Function::none:
      break;
  }
  return key_literal(session, key, position);
}

bool Expression::resolves(const Interval& interval) const {
  if (function == Function::year) return interval == Interval{.months = interval.months / 12 * 12};
  return function != Function::to_days || nominal(interval) % days{1} == Duration{};
}

}  // namespace ebbkeep::partition
