#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/model/catalog.h"

namespace ebbkeep {

enum class Seriousness {
  serious,  ///< Declared work is not being done.
  warning,  ///< It is done, but at a cost or at risk.
  notice,
};

std::string_view to_string(Seriousness severity);

/// One thing that `doctor` reports.
struct Finding {
  Seriousness severity = Seriousness::notice;
  std::string check;   ///< A fixed word for scripts, such as `time_index`.
  std::string object;  ///< A declared name, or `database`.
  Problem problem;
};

using Findings = std::vector<Finding>;

/// A stopped scheduler, `restoring` left on, or a standby. `jobs`: something depends on the scheduler.
void examine_server(const Server& server, bool jobs, Findings& findings);

/// Each native job that is paused, failing or overdue. `paused`: `ebbkeep pause` has stopped its retention job.
void examine_jobs(const Table& table, const Server& server, bool paused, Findings& findings);

/// A missing index on the time column of a table that is purged by rows.
void examine_index(const Table& table, const Server& server, Findings& findings);

/// How long an expired row may stay before that is a fault: retention works in runs, and on whole chunks.
Duration retention_grace(const Table& table, const Server& server, const Config& config);

}  // namespace ebbkeep
