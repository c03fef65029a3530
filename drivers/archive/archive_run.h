#pragma once

#include "drivers/history/run_log.h"
#include "drivers/retention/purge.h"

namespace ebbkeep::archive {

/// One retention run on a table whose `archive_to` is a URL. It works a day at a time, oldest first, and finishes any
/// day that it begins. Returns whether no whole expired day is left to try. Throws what retention/refusal.h describes.
bool archive_expired(Session& session, const Catalog& catalog, const Table& table, const PurgeOptions& options,
                     RunLog& log, PurgeReport& report);

/// Why this process could not archive the table to files, as far as that shows without writing one.
std::optional<Problem> store_problem(const Session& session, const Table& table);

}  // namespace ebbkeep::archive
