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
  return text + " in " + format_duration(report.took);
}

}  // namespace

void PurgeReport::extend(const PurgeReport& next) {
  const PurgeReport earlier = std::exchange(*this, next);
  deleted_rows += earlier.deleted_rows;
  estimated = estimated || earlier.estimated;
  dropped += earlier.dropped;
  batches += earlier.batches;
  took += earlier.took;
  idle = idle && earlier.idle;
  if (!error) error = earlier.error;
}

std::string to_string(const PurgeReport& report) {
  if (report.note) return *report.note;
  std::vector<std::string> parts;
  const Skipped& skipped = report.skipped;
  if (report.deleted_rows > 0 || report.dropped > 0) {
    parts.push_back(work_done(report));
  } else if (!report.hold && !report.blocked && !report.error) {
    parts.emplace_back(report.more ? "nothing deleted yet" : "nothing to delete");
  }
  if (skipped.pinned > 0) parts.push_back(counted(skipped.pinned, "row") + " pinned by foreign keys or triggers");
  if (skipped.locked > 0) parts.push_back(counted(skipped.locked, "row") + " locked by other transactions");
  if (skipped.undated > 0) parts.push_back(counted(skipped.undated, "row") + " with no time kept");
  if (report.undropped) parts.push_back(*report.undropped);
  if (report.hold) parts.push_back("paused: " + report.hold->detail);
  if (report.blocked) parts.push_back("blocked: " + to_string(*report.blocked));
  if (report.error) parts.push_back("failed: " + *report.error);
  if (report.more && !report.hold) parts.emplace_back("more remains");
  return join(parts, "; ");
}

}  // namespace ebbkeep
