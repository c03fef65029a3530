#include "drivers/timescale/native_job_schedule.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/plan/job_safety.h"
#include "core/schedule/schedule.h"
#include "core/text/text.h"
#include "drivers/timescale/ddl.h"
#include "drivers/timescale/job_horizon.h"

namespace ebbkeep {

std::vector<std::string> postpone_retention_jobs(Session& session, const Catalog& catalog) {
  std::vector<std::string> troubles;
  for (const Table& table : catalog.tables) {
    const std::optional<Instant> start = retention_job_start(table, catalog.server);
    if (!start) continue;
    const NativeJob& job = table.relation.hypertable.value().retention_job.value();
    const std::optional<Failure> failure = failure_of([&] {
      std::vector<std::string> sql;
      if (!job.by_creation && !postponed(job)) sql = job_horizon_sql(session, catalog.server, table);
      sql.push_back(alter_job_sql(catalog.server, job.id, "next_start => " + session.db.time_literal(*start)));
      session.db.run(join(sql, ";\n"));
    });
    if (failure) {
      troubles.push_back(fmt::format("{}: the next start of retention job {} could not be set: {}", table.declared.name,
                                     job.id, failure->message));
    }
  }
  return troubles;
}

std::vector<std::string> reschedule_jobs_sql(Session& session, const Server& server, const std::vector<Table>& kept) {
  std::vector<std::string> statements;
  if (server.timescale != Timescale::full || server.restoring) return statements;
  for (const Row& row :
       session.db.rows("SELECT job_id FROM timescaledb_information.jobs WHERE proc_name = 'policy_retention' "
                       "AND pg_has_role(owner::oid, 'USAGE') AND next_start = " +
                       session.db.time_literal(postponed_start))) {
    const std::int64_t job = row["job_id"].integer();
    const auto has_job = [&](const Table& table) {
      const std::optional<Hypertable>& live = table.relation.hypertable;
      return live && live->retention_job && live->retention_job->id == job;
    };
    if (std::ranges::any_of(kept, has_job)) continue;
    // Naming the start of a fixed schedule again makes TimescaleDB find its next slot.
    statements.push_back(
        alter_job_sql(server, job,
                      "initial_start => CASE WHEN fixed_schedule THEN initial_start END, "
                      "next_start => CASE WHEN NOT fixed_schedule THEN now() + schedule_interval END"));
  }
  return statements;
}

}  // namespace ebbkeep
