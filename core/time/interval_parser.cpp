#include <fmt/format.h>

#include <array>
#include <charconv>
#include <cmath>
#include <stdexcept>
#include <vector>

#include "core/text/ascii.h"
#include "core/time/interval.h"

namespace ebbkeep {
namespace {

constexpr std::int64_t micros_per_day = 86'400'000'000;
constexpr Interval too_long{.months = 10'000 * 12};

struct Unit {
  std::string_view names;
  Interval size;
};

constexpr Unit years{"year years y yr yrs", {.months = 12}};
constexpr Unit months{"month months mo mos mon mons", {.months = 1}};
constexpr Unit weeks{"week weeks w wk wks", {.days = 7}};
constexpr Unit days{"day days d", {.days = 1}};
constexpr Unit hours{"hour hours h hr hrs", {.micros = 3'600'000'000}};
constexpr Unit minutes{"minute minutes min mins", {.micros = 60'000'000}};
constexpr Unit seconds{"second seconds s sec secs", {.micros = 1'000'000}};
constexpr std::array units{
    Unit{"century centuries", {.months = 1200}},
    Unit{"decade decades", {.months = 120}},
    years,
    months,
    weeks,
    days,
    hours,
    minutes,
    seconds,
    Unit{"millisecond milliseconds ms msec msecs", {.micros = 1000}},
    Unit{"microsecond microseconds us usec usecs", {.micros = 1}},
};

struct Amount {
  std::int64_t whole = 0;
  double fraction = 0;
};

struct Term {
  Amount amount;
  Unit unit;
};

using Terms = std::vector<Term>;

[[noreturn]] void refuse(const std::string& why) {
  throw std::invalid_argument(why);
}

[[noreturn]] void refuse_form() {
  refuse(R"(not an interval; write a number and a unit, such as "90 days")");
}

[[noreturn]] void refuse_negative() {
  refuse("an interval cannot be negative");
}

[[noreturn]] void refuse_range() {
  refuse("out of range: an interval must be under 10,000 years");
}

Amount read_amount(std::string_view& text) {
  if (text.starts_with('-')) refuse_negative();
  consume(text, "+");
  const auto whole = consume_while(text, is_digit);
  const auto fraction = consume(text, ".") ? consume_while(text, is_digit) : std::string_view{};
  if (whole.empty() && fraction.empty()) refuse_form();
  Amount amount;
  if (!whole.empty() && std::from_chars(whole.begin(), whole.end(), amount.whole).ec != std::errc{}) refuse_range();
  const auto decimal = fmt::format("0.{}", fraction);
  std::from_chars(decimal.data(), decimal.data() + decimal.size(), amount.fraction);
  return amount;
}

/// The later field of `4:05` or `1-6`: a whole number below `limit`.
Amount read_field(std::string_view& text, std::int64_t limit) {
  const auto amount = read_amount(text);
  if (amount.whole >= limit || amount.fraction != 0) refuse_form();
  return amount;
}

/// What follows the hours and the colon of `4:05` or `4:05:06.7`.
void read_clock(std::string_view& text, Terms& terms) {
  terms.push_back({read_field(text, 60), minutes});
  if (!consume(text, ":")) return;
  terms.push_back({read_amount(text), seconds});
  if (terms.back().amount.whole >= 60) refuse_form();
}

bool starts_with_clock(std::string_view text) {
  consume(text, "+");
  return !consume_while(text, is_digit).empty() && text.starts_with(':');
}

/// PostgreSQL reads `m` as minutes and people often mean months, so only an hour before it (`1h30m`) settles it.
Unit unit_named(std::string_view word, const Terms& earlier) {
  if (word == "m") {
    if (!earlier.empty() && earlier.back().unit.size == hours.size) return minutes;
    refuse(R"("m" is ambiguous; write "months" or "minutes")");
  }
  const auto* const unit = std::ranges::find_if(units, [&](const Unit& known) { return is_among(word, known.names); });
  if (unit == units.end()) {
    refuse(fmt::format("unknown unit \"{:.20}\"; use years, months, weeks, days, hours, minutes, seconds or ms", word));
  }
  return *unit;
}

void read_term(std::string_view& text, Terms& terms) {
  const auto amount = read_amount(text);
  if (consume(text, ":")) {
    terms.push_back({amount, hours});
    read_clock(text, terms);
    return;
  }
  if (consume(text, "-")) {
    terms.push_back({amount, years});
    terms.push_back({read_field(text, 12), months});
    return;
  }
  text = trimmed(text);
  if (const auto word = consume_while(text, is_letter); !word.empty()) {
    terms.push_back({amount, unit_named(word, terms)});
  } else if (starts_with_clock(text)) {
    terms.push_back({amount, days});
  } else if (text.starts_with('-')) {
    refuse_negative();
  } else {
    refuse(R"(a number has no unit; write one after it, as in "90 days")");
  }
}

/// The `postgres`, `postgres_verbose` and `sql_standard` styles, and what people write.
Terms read_words(std::string_view text) {
  consume(text, "@");
  text = trimmed(text);
  if (text == "0") return {};
  Terms terms;
  while (true) {
    read_term(text, terms);
    text = trimmed(text);
    if (text.empty()) return terms;
    if (text == "ago") refuse_negative();
    if (terms.size() > units.size()) refuse_form();
    for (const auto* const filler : {",", "and "}) {
      if (consume(text, filler)) text = trimmed(text);
    }
  }
}

/// What follows the `P` of ISO 8601.
Terms read_iso(std::string_view text) {
  Terms terms;
  bool in_time = false;
  do {
    in_time = in_time || consume(text, "t");
    const auto amount = read_amount(text);
    const auto letter = text.substr(0, 1);
    if (!is_among(letter, in_time ? "h m s" : "y m w d") || terms.size() > units.size()) refuse_form();
    terms.push_back({amount, letter != "m" ? unit_named(letter, terms) : in_time ? minutes : months});
    text.remove_prefix(1);
  } while (!text.empty());
  return terms;
}

/// Fractions spill downwards as in PostgreSQL: years into whole months, months into days of 30, days into time.
void add(Interval& total, const Term& term) {
  const auto& [whole, fraction] = term.amount;
  const auto& size = term.unit.size;
  if (whole > nominal(too_long) / nominal(size)) refuse_range();
  const double spare_months = size.months > 1 ? fraction * size.months : 0;
  const double spare_days = fraction * (size.months == 1 ? 30 : size.days);
  const double spare_micros =
      (spare_days - std::trunc(spare_days)) * micros_per_day + fraction * static_cast<double>(size.micros);
  total.months += static_cast<std::int32_t>(whole * size.months + std::llrint(spare_months));
  total.days += static_cast<std::int32_t>(whole * size.days) + static_cast<std::int32_t>(spare_days);
  total.micros += whole * size.micros + std::llrint(spare_micros);
  if (nominal(total) >= nominal(too_long)) refuse_range();
}

}  // namespace

Interval parse_interval(std::string_view text) {
  auto lower = lower_case(text);
  // Text copied from a page often has a non-breaking space between a number and its unit.
  for (auto at = lower.find("\u00a0"); at != std::string::npos; at = lower.find("\u00a0", at))
    lower.replace(at, 2, "  ");
  auto rest = trimmed(lower);
  const auto terms = consume(rest, "p") ? read_iso(rest) : read_words(rest);
  Interval total;
  for (const auto& term : terms) {
    if (std::ranges::count_if(terms, [&](const Term& other) { return other.unit.size == term.unit.size; }) > 1) {
      refuse(fmt::format("the unit \"{}\" is given twice", split_at(term.unit.names, ' ').front()));
    }
    add(total, term);
  }
  return total;
}

}  // namespace ebbkeep
