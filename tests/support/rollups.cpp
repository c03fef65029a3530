#include "tests/support/rollups.h"

#include <array>

#include <fmt/core.h>

#include "core/text/text.h"
#include "core/time/format.h"

namespace ebbkeep::test {
namespace {

std::string type_of(const Site& site, Stamp stamp) {
  constexpr std::array postgres{"timestamptz", "timestamp", "date", "integer", "bigint", "numeric(14, 3)"};
  constexpr std::array mysql{"TIMESTAMP", "DATETIME", "DATE", "INT UNSIGNED", "BIGINT", "DECIMAL(14, 3)"};
  return (site.mysql() ? mysql : postgres).at(static_cast<std::size_t>(stamp));
}

std::int64_t last_midnight(Site& site) {
  return site.number(site.mysql() ? "SELECT UNIX_TIMESTAMP()" : "SELECT floor(extract(epoch FROM now()))") / day * day;
}

std::string device_of(const Event& event) {
  return event.device ? std::to_string(*event.device) : "null";
}

}  // namespace

std::string wall_time(std::int64_t second) {
  return format_wall_time(Instant{std::chrono::seconds{second}});
}

Events::Events(Site& site, Stamp stamp) : today(last_midnight(site)), site_(site), stamp_(stamp) {
  site.sql(
      fmt::format("CREATE TABLE events (at {} NOT NULL{}, device integer, value integer{}); "
                  "CREATE INDEX events_at ON events (at)",
                  type_of(site, stamp), site.mysql() && stamp == Stamp::instant ? " DEFAULT '2000-01-01'" : "",
                  site.mysql() ? ", id integer AUTO_INCREMENT PRIMARY KEY" : ""));
}

void Events::declare(const std::string& aggregates, const std::string& table_keys) {
  const char* const unit = stamp_ == Stamp::milliseconds ? "time_unit = \"ms\""
                           : stamp_ >= Stamp::seconds    ? "time_unit = \"s\""
                                                         : "";
  site_.configure(fmt::format("[tables.events]\ntime_column = \"at\"\ndeferred_writes = true\n{}\n{}\n{}\n{}", unit,
                              stamp_ == Stamp::decimal ? "" : "chunk_interval = \"7 days\"", table_keys, aggregates));
}

std::string Events::text(std::int64_t second) const {
  if (stamp_ >= Stamp::seconds) return std::to_string(stamp_ == Stamp::milliseconds ? second * 1000 : second);
  if (stamp_ == Stamp::date) return wall_time(second).substr(0, 10);
  return wall_time(second) + (stamp_ == Stamp::instant && !site_.mysql() ? "+00" : "");
}

void Events::insert(const std::vector<Event>& events) {
  std::vector<std::string> rows;
  rows.reserve(events.size());
  for (const Event& event : events) {
    rows.push_back(fmt::format("('{}', {}, {})", text(event.second), device_of(event), event.value));
  }
  site_.sql("INSERT INTO events (at, device, value) VALUES " + join(rows));
}

void Events::fill(int oldest, int newest) {
  std::vector<Event> events;
  for (int ago = oldest; ago >= newest; --ago) {
    const std::int64_t midnight = today - ago * day;
    events.insert(events.end(),
                  {{midnight, 1, 1}, {midnight + 12 * hour, std::nullopt, 2}, {midnight + day - 1, 1, 4}});
  }
  insert(events);
}

std::string Events::json(const Event& event) const {
  const std::string quote = stamp_ >= Stamp::seconds ? "" : "\"";
  const std::string zone = stamp_ == Stamp::instant && site_.mysql() ? "Z" : "";
  return fmt::format(R"({{"at":{0}{1}{2}{0},"device":{3},"value":{4}}})", quote, text(event.second), zone,
                     device_of(event), event.value);
}

std::string Events::seconds(const std::string& column) const {
  if (stamp_ >= Stamp::seconds)
    return fmt::format("floor({} / {})", column, stamp_ == Stamp::milliseconds ? "1000.0" : "1.0");
  return site_.mysql() ? fmt::format("TIMESTAMPDIFF(SECOND, '1970-01-01', {})", column)
                       : fmt::format("floor(extract(epoch FROM {}))", column);
}

std::string Events::total(const std::string& aggregate, std::int64_t bucket) {
  return site_.text(fmt::format("SELECT sum(total) FROM {} WHERE {} = {}", aggregate, seconds("bucket"), bucket));
}

std::string Events::stored(const std::string& aggregate) {
  return site_.text(fmt::format("SELECT {}, coalesce(device, -1), samples, total FROM {} WHERE {} < {} ORDER BY 1, 2",
                                seconds("bucket"), aggregate, seconds("bucket"), today));
}

std::string Events::recomputed() {
  return site_.text(
      fmt::format("SELECT {0} - mod({0}, 86400), coalesce(device, -1), count(*), sum(value) FROM events "
                  "WHERE {0} < {1} GROUP BY 1, 2 ORDER BY 1, 2",
                  seconds("at"), today));
}

std::string daily_sums(const std::string& start_offset, const std::string& end_offset) {
  return fmt::format(R"toml(
[aggregates.daily]
source = "events"
bucket = "1 day"
group_by = ["device"]
columns = {{ samples = "count(*)", total = "sum(value)" }}
start_offset = "{}"
end_offset = "{}"
)toml",
                     start_offset, end_offset);
}

std::string sums_of_daily(const std::string& name, const std::string& bucket) {
  return fmt::format(R"toml(
[aggregates.{}]
source = "daily"
bucket = "{}"
group_by = ["device"]
columns = {{ samples = "sum(samples)", total = "sum(total)" }}
end_offset = "0 seconds"
)toml",
                     name, bucket);
}

void create_continuous(Site& site, const std::string& bucket, const std::string& options, const std::string& data) {
  site.sql(
      fmt::format("CREATE MATERIALIZED VIEW daily WITH (timescaledb.continuous{}) AS SELECT {} AS bucket, device, "
                  "count(*) AS samples, sum(value) AS total FROM events GROUP BY 1, 2 WITH {}",
                  options, bucket, data));
}

void expire(Site& site, const std::string& table) {
  site.must({"ensure", "--fix"});
  site.must({"purge", "--all"});
  if (site.backend() != Backend::timescale) return;
  const Result jobs = site.sql(
      "SELECT job_id FROM timescaledb_information.jobs j WHERE proc_name = 'policy_retention' AND hypertable_name IN "
      "(SELECT $1::name UNION SELECT materialization_hypertable_name FROM "
      "timescaledb_information.continuous_aggregates WHERE view_name = $1::name)",
      {table});
  for (const Row& job : jobs.rows) {
    // The scheduler may be running the same job.
    eventually([&] {
      try {
        site.sql("CALL run_job(" + job[0].text() + ")");
        return true;
      } catch (const DatabaseError&) {
        return false;
      }
    });
  }
}

}  // namespace ebbkeep::test
