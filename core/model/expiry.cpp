#include "core/model/expiry.h"

#include <fmt/core.h>

#include "core/text/text.h"

namespace ebbkeep {
namespace {

std::string retention_text(const Expiry& expiry) {
  return expiry.retention ? to_string(*expiry.retention) : "forever";
}

std::optional<std::string> unit_text(const Expiry& expiry) {
  return expiry.time.unit ? std::optional(std::string(to_string(*expiry.time.unit))) : std::nullopt;
}

}  // namespace

bool expires_sooner(const Expiry& next, const Expiry& previous) {
  if (!next.retention) return false;
  return !previous.retention || next.time != previous.time || !never_shorter(*next.retention, *previous.retention) ||
         (previous.keep_where && next.keep_where != previous.keep_where) || (previous.archive_to && !next.archive_to);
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
  Expiry common = declared;
  if (now - *in_force->retention < now - *declared.retention) common.retention = in_force->retention;
  if (in_force->keep_where && in_force->keep_where != declared.keep_where) {
    // The line breaks end a trailing comment.
    common.keep_where = declared.keep_where
                            ? fmt::format("({}\n) OR ({}\n)", *declared.keep_where, *in_force->keep_where)
                            : *in_force->keep_where;
  }
  return common;
}

std::string describe_change(const std::optional<Expiry>& previous, const Expiry& next) {
  std::vector<std::string> parts;
  if (previous && previous->retention != next.retention) {
    parts.push_back(fmt::format("retention {} -> {}", retention_text(*previous), retention_text(next)));
  } else {
    parts.push_back("retention " + retention_text(next));
  }
  const auto compare = [&](std::string_view key, const std::optional<std::string>& was,
                           const std::optional<std::string>& is) {
    if (was == is) return;
    parts.push_back(was ? fmt::format("{} {} -> {}", key, *was, is.value_or("none")) : fmt::format("{} {}", key, *is));
  };
  const Expiry before = previous.value_or(Expiry{.time = next.time});
  compare("time_column", before.time.column, next.time.column);
  compare("time_unit", unit_text(before), unit_text(next));
  compare("time_zone", before.time.zone, next.time.zone);
  compare("keep_where", before.keep_where, next.keep_where);
  compare("archive_to", before.archive_to, next.archive_to);
  return join(parts);
}

}  // namespace ebbkeep
