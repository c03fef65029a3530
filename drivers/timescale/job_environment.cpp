#include "drivers/timescale/job_environment.h"

#include <algorithm>

#include <cctz/time_zone.h>

namespace ebbkeep {
namespace {

struct OffsetRange {
  Duration least = Duration::max();
  Duration most = Duration::min();
};

/// A zone's offsets from UTC within a year of `now`. Empty for a name that is not in the zone database.
std::optional<OffsetRange> offsets_of(const std::optional<std::string>& name, Instant now) {
  cctz::time_zone zone;
  // The server's `localtime` need not be this host's.
  if (!name || name == "localtime" || !cctz::load_time_zone(*name, &zone)) return std::nullopt;
  OffsetRange range;
  for (int week = -52; week <= 52; ++week) {
    const std::chrono::seconds offset{
        zone.lookup(std::chrono::floor<std::chrono::seconds>(now) + std::chrono::weeks{week}).offset};
    range = {std::min<Duration>(range.least, offset), std::max<Duration>(range.most, offset)};
  }
  return range;
}

/// On integer time the chunks' ends are not compared with their creation, so no such job counts as safe.
Duration chunk_lead(const Hypertable& live, const Row& row) {
  return std::max(live.chunk_length.value_or(std::chrono::years{1000}),
                  Duration{row["chunk_lead"].maybe_integer().value_or(0)});
}

}  // namespace

std::map<std::int64_t, JobEnvironment> read_job_environments(Session& session, const Server& server,
                                                             const std::vector<const Table*>& tables) {
  std::map<std::int64_t, const Table*> by_oid;
  std::vector<std::string> oids;
  for (const Table* table : tables) {
    by_oid[table->relation.oid] = table;
    oids.push_back(std::to_string(table->relation.oid));
  }
  std::map<std::int64_t, JobEnvironment> environments;
  if (oids.empty()) return environments;
  const ReadScope scope(session.db);
  for (const Row& row : session.db.rows(sql_file("timescale/job_environment.sql"), {json_list(oids)})) {
    const Table& table = *by_oid.at(row["oid"].integer());
    JobEnvironment& environment = environments[table.relation.oid];
    environment = {.zone = row["zone"].maybe_text(),
                   .partitioning_function = row["partitioning_function"].flag(),
                   .tiered = row["tiered"].flag(),
                   .clock_reads_only_the_time = !row["clock_reads_more"].flag()};
    const std::optional<OffsetRange> job = offsets_of(environment.zone, server.now);
    const std::optional<OffsetRange> column = offsets_of(table.declared.expiry.time.zone, server.now);
    if (job && column) environment.zone_lead = job->most - column->least;
    environment.zone_has_daylight_saving = !job || job->least != job->most;
    if (age_from_creation(table)) environment.chunk_lead = chunk_lead(table.relation.hypertable.value(), row);
  }
  return environments;
}

}  // namespace ebbkeep
