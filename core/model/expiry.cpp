#include "core/model/expiry.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/text/append.h"
#include "core/text/text.h"
#include "core/time/format.h"

namespace ebbkeep {
namespace {

using Period = std::optional<Interval>;
using KeyText = std::pair<std::string_view, std::optional<std::string>>;

bool at_least(const Period& a, const Period& b) {
  return !a || (b && never_shorter(*a, *b));
}

/// Whether every row's period under `next` is at least that under `previous`, whichever rules it matches. Two rules
/// are known to match the same rows only if their `where` is the same text.
bool keeps_as_long(const Expiry& next, const Expiry& previous) {
  const auto covered = [](const RetentionRule& rule, const Expiry& by) {
    return std::ranges::any_of(by.rules, [&](const RetentionRule& other) {
      return other.where == rule.where && at_least(other.retention, rule.retention);
    });
  };
  const auto shared = [](const RetentionRule& rule, const Expiry& other) {
    return std::ranges::count(other.rules, rule.where, &RetentionRule::where) > 0;
  };
  // A row that matched a rule keeps that rule's period, through the same rule or because no period is shorter now.
  const bool matched = std::ranges::all_of(previous.rules, [&](const RetentionRule& rule) {
    return covered(rule, next) || at_least(next.retention, rule.retention);
  });
  // A row that matched none may match none again, or any rule that is new.
  const Period& before = previous.written_retention();
  const bool unmatched =
      at_least(next.written_retention(), before) && std::ranges::all_of(next.rules, [&](const RetentionRule& rule) {
        return shared(rule, previous) || at_least(rule.retention, before);
      });
  return matched && unmatched && at_least(next.retention, previous.retention);
}

template <class Item>
bool includes(const std::vector<Item>& all, const std::vector<Item>& some) {
  return std::ranges::all_of(some, [&](const Item& item) { return std::ranges::count(all, item) > 0; });
}

/// Under a cascading key, a row that is not unlinked is deleted. So neither list is the safer one.
bool same_unlinks(const Expiry& a, const Expiry& b) {
  return includes(a.unlink, b.unlink) && includes(b.unlink, a.unlink);
}

/// Without its entry, a dependent that cascades would be deleted unarchived.
bool keeps_archives(const Expiry& next, const Expiry& previous) {
  return std::ranges::all_of(previous.delete_with, [&](const Dependent& dependent) {
    return !dependent.archive_to || std::ranges::count(next.delete_with, dependent) > 0;
  });
}

std::optional<std::string> list_text(const std::vector<std::string>& items) {
  return items.empty() ? std::nullopt : std::optional("[" + join(items) + "]");
}

std::vector<KeyText> row_keys(const Expiry& expiry) {
  std::vector<std::string> rules;
  rules.reserve(expiry.rules.size());
  for (const auto& [where, retention] : expiry.rules) rules.push_back(where + ": " + period_text(retention));
  std::vector<std::string> dependents;
  for (const auto& [table, on, parent, archive_to] : expiry.delete_with) {
    std::string& text = dependents.emplace_back(table);
    for (const auto& [own, parents] : on)
      text += fmt::format(" on {} = {}{}", own, parent ? *parent + "." : "", parents);
    if (archive_to) text += " to " + *archive_to;
  }
  std::optional<std::string> format;
  if (const std::optional<TimeFormat>& given = expiry.time.format) {
    format = format_name(given->kind);
    if (given->kind == TimeKind::snowflake)
      *format += fmt::format(" from {} << {}", format_instant(given->origin), given->shift);
  }
  return {{"time_format", format},
          {"rules", list_text(rules)},
          {"retention_from", expiry.retention_from},
          {"delete_with", list_text(dependents)},
          {"unlink", list_text(expiry.unlink)}};
}

std::vector<KeyText> all_keys(const Expiry& expiry) {
  const auto& unit = expiry.time.unit;
  std::vector<KeyText> keys{{"time_column", expiry.time.column},
                            {"time_unit", unit ? std::optional(std::string(to_string(*unit))) : std::nullopt},
                            {"time_zone", expiry.time.zone},
                            {"keep_where", expiry.keep_where},
                            {"archive_to", expiry.archive_to}};
  append(keys, row_keys(expiry));
  return keys;
}

}  // namespace

std::string period_text(const std::optional<Interval>& period) {
  return period ? to_string(*period) : "forever";
}

bool expires_sooner(const Expiry& next, const Expiry& previous) {
  if (!next.retention) return false;
  return !previous.retention || next.time != previous.time || !keeps_as_long(next, previous) ||
         (previous.keep_where && next.keep_where != previous.keep_where) || (previous.archive_to && !next.archive_to) ||
         (previous.retention_from && next.retention_from != previous.retention_from) ||
         !includes(previous.delete_with, next.delete_with) || !same_unlinks(next, previous) ||
         !keeps_archives(next, previous);
}

std::variant<Expiry, Problem> common_expiry(const Expiry& declared, const std::optional<Expiry>& in_force,
                                            Instant now) {
  if (!declared.retention) return Problem{"no retention is declared", ""};
  if (!in_force)
    return Problem{"its first retention has not been applied", "run: ebbkeep ensure, which says if that takes --fix"};
  const std::string fix = "if the declaration is right, run: ebbkeep ensure --fix";
  if (!in_force->retention) return Problem{"the policy in force keeps every row", fix};
  if (declared.time != in_force->time) return Problem{"the policy in force has another time column, unit or zone", fix};
  if (in_force->archive_to && declared.archive_to != in_force->archive_to) {
    return Problem{"the policy in force archives to " + *in_force->archive_to, fix};
  }
  if (!keeps_archives(declared, *in_force)) return Problem{"the policy in force archives its dependent rows", fix};
  Expiry common = declared;
  // Rows that went meanwhile would leave their dependents behind for good.
  if (!includes(in_force->delete_with, declared.delete_with))
    return Problem{"its delete_with is not in force yet", fix};
  if (!same_unlinks(declared, *in_force)) return Problem{"the policy in force has another unlink", fix};
  if (now - *in_force->retention < now - *declared.retention) common.retention = in_force->retention;
  if (in_force->keep_where && in_force->keep_where != declared.keep_where) {
    // The line breaks end a trailing comment.
    common.keep_where = declared.keep_where
                            ? fmt::format("({}\n) OR ({}\n)", *declared.keep_where, *in_force->keep_where)
                            : *in_force->keep_where;
  }
  return common;
}

std::string describe_row_keys(const Expiry& expiry) {
  std::vector<std::string> parts;
  if (!expiry.rules.empty()) parts.push_back("otherwise " + period_text(expiry.unmatched));
  for (const auto& [key, text] : row_keys(expiry)) {
    if (text) parts.push_back(fmt::format("{} {}", key, *text));
  }
  return join(parts);
}

std::string describe_change(const std::optional<Expiry>& previous, const Expiry& next) {
  std::vector<std::string> parts{"retention "};
  if (previous && previous->written_retention() != next.written_retention()) {
    parts.back() += period_text(previous->written_retention()) + " -> ";
  }
  parts.back() += period_text(next.written_retention());
  const std::vector<KeyText> before = all_keys(previous.value_or(Expiry{.time = next.time}));
  const std::vector<KeyText> after = all_keys(next);
  for (std::size_t i = 0; i < after.size(); ++i) {
    const auto& [key, is] = after[i];
    const std::optional<std::string>& was = before[i].second;
    if (was == is) continue;
    parts.push_back(was ? fmt::format("{} {} -> {}", key, *was, is.value_or("none")) : fmt::format("{} {}", key, *is));
  }
  return join(parts);
}

}  // namespace ebbkeep
