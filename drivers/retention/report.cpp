#include <utility>

#include <fmt/core.h>

#include "core/text/text.h"
#include "core/time/format.h"
#include "drivers/retention/purge.h"

namespace ebbkeep {
namespace {

std::string work_done(const PurgeReport& report) {
  const std::string rows = (report.estimated ? "about " : "") + counted(report.deleted_rows, "row");
  std::string text = report.archive ? fmt::format("moved {} to {}", rows, *report.archive) : "deleted " + rows;
  if (report.dropped > 0) text += ", dropping " + counted(report.dropped, report.chunks ? "chunk" : "partition") + ",";
  text += " in " + format_duration(report.took);
  for (const auto& [table, deleted, updated] : report.other_tables) {
    if (deleted > 0) text += fmt::format(", with {} of {}", counted(deleted, "row"), table);
    if (updated > 0) text += fmt::format(", updating {} of {}", counted(updated, "row"), table);
  }
  return text;
}

}  // namespace

std::string to_string(const Pin& pin) {
  if (!pin.refusal.empty()) return pin.refusal;
  return pin.constraint.empty() ? pin.table : fmt::format("{} ({})", pin.table, pin.constraint);
}

std::string name_pins(const std::set<Pin>& pins) {
  constexpr std::size_t most_named = 5;
  std::vector<std::string> names;
  for (const Pin& pin : pins) {
    if (names.size() < most_named) names.push_back(to_string(pin));
  }
  if (pins.size() > most_named) names.push_back(fmt::format("{} more", pins.size() - most_named));
  return names.empty() ? "" : ": " + join(names);
}

std::string remedy_for(const Pin& pin) {
  std::vector<std::string> ways;
  if (pin.delete_with)
    ways.push_back(fmt::format(R"(delete_with = ["{}"] deletes the rows that refer to them)", *pin.delete_with));
  if (pin.unlink) ways.push_back(fmt::format(R"(unlink = ["{}"] clears the references)", *pin.unlink));
  return join(ways, ", or ");
}

void PurgeReport::add_other_tables(const std::vector<OtherRows>& more_rows) {
  RunChanges sum{.other_tables = std::move(other_tables)};
  sum.add({.other_tables = more_rows});
  other_tables = std::move(sum.other_tables);
}

void PurgeReport::extend(const PurgeReport& next) {
  const PurgeReport earlier = std::exchange(*this, next);
  deleted_rows += earlier.deleted_rows;
  estimated = estimated || earlier.estimated;
  dropped += earlier.dropped;
  batches += earlier.batches;
  add_other_tables(earlier.other_tables);
  uncounted.insert(earlier.uncounted.begin(), earlier.uncounted.end());
  took += earlier.took;
  idle = idle && earlier.idle;
  if (!error) error = earlier.error;
}

std::string to_string(const PurgeReport& report) {
  if (report.note) return *report.note;
  std::vector<std::string> parts;
  const Skipped& skipped = report.skipped;
  if (report.deleted_rows > 0 || report.batches > 0) {
    parts.push_back(work_done(report));
  } else if (!report.hold && !report.blocked && !report.error) {
    parts.emplace_back(report.more ? "nothing deleted yet" : "nothing to delete");
  }
  if (skipped.pinned > 0)
    parts.push_back(counted(skipped.pinned, "row") + " pinned by foreign keys or triggers" + name_pins(report.pins));
  if (skipped.locked > 0) parts.push_back(counted(skipped.locked, "row") + " locked by other transactions");
  if (skipped.undated > 0) parts.push_back(counted(skipped.undated, "row") + " with no time kept");
  if (report.undropped) parts.push_back(*report.undropped);
  parts.insert(parts.end(), report.uncounted.begin(), report.uncounted.end());
  if (report.hold) parts.push_back("paused: " + report.hold->detail);
  if (report.blocked) parts.push_back("blocked: " + to_string(*report.blocked));
  if (report.error) parts.push_back("failed: " + *report.error);
  if (report.more && !report.hold) parts.emplace_back("more remains");
  return join(parts, "; ");
}

}  // namespace ebbkeep
