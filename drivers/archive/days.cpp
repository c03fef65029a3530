#include "drivers/archive/days.h"

#include <algorithm>

#include <fmt/core.h>

#include "drivers/db/time_sql.h"

namespace ebbkeep::archive {
namespace {

using namespace std::chrono_literals;
using std::chrono::days;
using std::chrono::floor;

}  // namespace

ExpiredDays::ExpiredDays(const Session& session, const Table& table, const ExpirySql& terms)
    : session_(session), time_(terms.time), column_(terms.column) {
  // Rows with a longer period expire all through the day. Judged as of midnight, they add one file and not hundreds.
  const bool several_periods = !terms.expiry.rules.empty() || terms.expiry.retention_from;
  const ExpirySql daily = several_periods ? expiry_sql(session, table, terms.expiry, floor<days>(terms.now)) : terms;
  const bool read_as_utc = time_.whole_days() || (time_.zoneless() && !time_.zone);
  end_ = floor<days>(read_as_utc ? time_.earliest_reading(daily.cutoff) : daily.cutoff);
  if (read_as_utc) time_.zone = "UTC";
  all_ = all_of({terms.expired, several_periods ? daily.expired : "", before(end_)});
}

std::string ExpiredDays::before(Instant time) const {
  return before_sql(session_, time_, column_, time);
}

std::string ExpiredDays::from(Day day) const {
  if (day <= first_day) return "";
  if (!time_.format) return column_ + " >= " + cutoff_literal(session_, time_, day);
  // A formatted value can sort away from its time, so the literal only narrows the search.
  return fmt::format("{} >= {} AND NOT ({})", column_, cutoff_literal(session_, time_, day - days{3}), before(day));
}

std::string ExpiredDays::on(Day day) const {
  return all_of({from(day), before(day + days{1}), all_});
}

std::string ExpiredDays::too_young() const {
  return from(end_);
}

std::optional<Instant> ExpiredDays::end_row(const retention::Scope& scope, const std::string& condition, Instant around,
                                            bool last) const {
  const auto ticks = [](Day day) { return Instant{day}.time_since_epoch().count(); };
  const Value micros = scope.session.db.value(fmt::format(
      "SELECT CASE WHEN {} THEN {} ELSE {} END FROM (SELECT {} FROM {} ORDER BY 1{} LIMIT 1) found",
      time_.format ? "false" : column_ + " < " + cutoff_literal(session_, time_, first_day), ticks(first_day),
      session_.sql().as_integer(latest_micros_sql(session_.db.dialect(), time_, column_, around)), column_,
      scope.rows(condition), last ? " DESC" : ""));
  return micros.maybe_instant();
}

std::optional<Day> ExpiredDays::next(const retention::Scope& scope, std::optional<Day> after) const {
  const Day earliest = after ? *after + days{1} : first_day;
  const std::optional<Instant> first =
      earliest < end_ ? end_row(scope, all_of({from(earliest), all_}), end_, false) : std::nullopt;
  if (!first) return std::nullopt;
  // The row was read at one offset of its zone, and text with offsets sorts only roughly by time.
  const Duration doubt = time_.kind == TimeKind::iso8601 ? 26h : time_.zone.value_or("UTC") != "UTC" ? 24h : 0h;
  return std::max(earliest, floor<days>(*first - doubt));
}

Span ExpiredDays::times(const retention::Scope& scope, Day day) const {
  const Span whole{day, day + days{1} - 1us};
  if (time_.format || time_.whole_days() || time_.zone.value_or("UTC") != "UTC") return whole;
  return {end_row(scope, on(day), day, false).value_or(whole.from),
          end_row(scope, on(day), day, true).value_or(whole.to)};
}

}  // namespace ebbkeep::archive
