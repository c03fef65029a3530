#pragma once

#include <vector>

#include "daemon/output/terminal.h"
#include "drivers/diagnosis/status.h"

// What `status` prints for people.
namespace ebbkeep {

/// The plan's state as a heading, then `lines`, then its waiting steps, problems and notes.
void print_plan_status(const Plan& plan, std::vector<TableLine> lines = {});

/// Several lines for each table and aggregate.
void print_in_full(const DatabaseStatus& database, const Config& config);

/// One line for each, or for those of a pattern that are alike. The lines that need attention come last.
void print_in_brief(const DatabaseStatus& database, const Config& config);

/// `200 tables (1.2 GB): 198 ok, 2 pending.`, and how many need attention.
void print_summary(const DatabaseStatus& database);

}  // namespace ebbkeep
