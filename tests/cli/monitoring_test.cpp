#include <doctest/doctest.h>
#include <fmt/core.h>

#include <regex>

#include "core/text/text.h"
#include "tests/support/backlog.h"

// The metrics, alert rules and dashboard, through a real Prometheus that scrapes the real daemon.
namespace ebbkeep::test {
namespace {

class Prometheus {
 public:
  explicit Prometheus(int target_port)
      : process_({.command = {"prometheus", fmt::format("--web.listen-address=127.0.0.1:{}", port_),
                              "--storage.tsdb.path=" + (folder_.path() / "data").string(),
                              "--config.file=" + configure(target_port)}}) {}

  /// How many series an expression gives; 0 until the server is ready.
  [[nodiscard]] std::size_t series(const std::string& expression) const {
    std::string target = "/api/v1/query?query=";
    for (const char byte : expression) target += fmt::format("%{:02X}", static_cast<unsigned char>(byte));
    const Outcome answer{.out = http_get(port_, target)};
    return answer.out.starts_with('{') ? answer.size("/data/result") : 0;
  }

  [[nodiscard]] bool finds(const std::string& expression) const {
    return eventually([&] { return series(expression) > 0; }, std::chrono::seconds{30});
  }

 private:
  [[nodiscard]] std::string configure(int target_port) const {
    return folder_.write("prometheus.yml", fmt::format(R"(
global: {{scrape_interval: 200ms, evaluation_interval: 200ms}}
rule_files: ["{}"]
scrape_configs: [{{job_name: ebbkeep, static_configs: [{{targets: ["127.0.0.1:{}"]}}]}}]
)",
                                                       (source_folder() / "docs/alerts.yml").string(), target_port));
  }

  Folder folder_;
  int port_ = free_port();
  Process process_;
};

/// The first group of each match.
std::vector<std::string> matches(const std::string& text, const std::string& pattern) {
  const std::regex expression{pattern};
  return {std::sregex_token_iterator{text.begin(), text.end(), expression, 1}, {}};
}

std::string document(const std::string& name) {
  return read_file(source_folder() / "docs" / name);
}

TEST_CASE("monitoring: every alert has promtool cases that pass, and a line in the manual") {
  const auto cases = source_folder() / "tests/monitoring/alerts_test.yml";
  const Outcome tested = run_program({.command = {"promtool", "test", "rules", cases}});
  CHECK_MESSAGE(tested.status == 0, tested.out, tested.err);
  const std::vector<std::string> alerts = matches(document("alerts.yml"), R"(alert: (\w+))");
  CHECK(alerts.size() >= 7);
  for (const std::string& alert : alerts) {
    CAPTURE(alert);
    CHECK(read_file(cases).find(alert) != std::string::npos);
    CHECK(document("reference/monitoring.md").find(alert) != std::string::npos);
  }
}

/// A backlog, an aggregate, a row that fails, a table that is blocked and one whose retention was shortened.
void add_troubles(Site& site) {
  site.sql(R"(CREATE TABLE hurried (ts timestamptz PRIMARY KEY);
              INSERT INTO hurried VALUES (now() - interval '20 days');
              CREATE TABLE misdeclared (ts timestamptz);
              CREATE MATERIALIZED VIEW totals AS SELECT count(*) FROM events;
              INSERT INTO ebbkeep.deferredwrites (tablename, targetdate, data)
              VALUES ('late', now(), json_build_object('id', 'not a number', 'ts', now())))");
  site.folder().write("ebbkeep.d/more.toml", R"(
[tables.hurried]
time_column = "ts"
retention = "90 days"
[aggregates.totals]
)");
  site.must({"ensure"});
  site.folder().write("ebbkeep.d/troubles.toml", R"(
[tables.hurried]
retention = "9 days"
[tables.misdeclared]
time_column = "no_such_column"
retention = "90 days"
)");
}

void check_while_behind(const Prometheus& prometheus) {
  for (const char* fact : {
           "ebbkeep_build_info{version!=''} == 1",
           "ebbkeep_database_up == 1",
           "ebbkeep_database_standby == 0",
           "ebbkeep_config_last_reload_successful == 1",
           "ebbkeep_retention_backlog_rows{table='events'} > 0",
           "abs(ebbkeep_retention_overdue_seconds{table='events'} / 86400 - 70.5) < 1",
           "ebbkeep_deferred_rows{table='late',state='pending'} >= 200",
           "abs(time() - ebbkeep_deferred_oldest_timestamp_seconds{table='late'} - 7200) < 600",
           "ebbkeep_deferred_written_rows_total{table='late'} == 0",
           "ALERTS{alertname='EbbkeepRetentionBehind',table='events'}",
           "ALERTS{alertname='EbbkeepQueueOld',table='late'}",
       }) {
    CHECK_MESSAGE(prometheus.finds(fact), std::string{fact});
  }
}

void check_when_done(const Prometheus& prometheus) {
  for (const char* fact : {
           "ebbkeep_retention_deleted_rows_total{table='events'} == 300",
           "ebbkeep_retention_backlog_rows{table='events'} == 0",
           "ebbkeep_retention_overdue_seconds{table='events'} == 0",
           "ebbkeep_deferred_written_rows_total{table='late'} == 200",
           "ebbkeep_deferred_rows{table='late',state='pending'} == 0",
           "ebbkeep_deferred_rows{table='late',state='failed'} == 1",
           "ebbkeep_deferred_oldest_timestamp_seconds{table='late'} == 0",
           "ebbkeep_task_runs_total{task='retention',table='events',result='success'} > 0",
           "ebbkeep_task_runs_total{task='retention',table='events',result='failure'} == 0",
           "time() - ebbkeep_task_last_success_timestamp_seconds{task='retention',table='events'} < 600",
           "ebbkeep_task_duration_seconds_sum{task='drain',table=''} > 0",
           "ebbkeep_drift_steps{table='hurried',risk='destructive'} == 1",
           "ebbkeep_drift_steps{table='events',risk='destructive'} == 0",
           "ebbkeep_table_state{table='events',state='ok'} == 1",
           "ebbkeep_table_size_bytes{table='events'} > 8192",
           "time() - ebbkeep_aggregate_last_refresh_timestamp_seconds{view='totals'} < 600",
           "ebbkeep_throttled{reason='window'} == 0",
           "ALERTS{alertname='EbbkeepQueueFailing',table='late'}",
           "ALERTS{alertname='EbbkeepDriftWaiting',table='hurried'}",
           "ALERTS{alertname='EbbkeepTableBlocked',table='misdeclared'}",
           "absent(ALERTS{table='events'})",
       }) {
    CHECK_MESSAGE(prometheus.finds(fact), std::string{fact});
  }
}

void check_native(Site& site, const Prometheus& prometheus) {
  CHECK(prometheus.finds("ebbkeep_compression_ratio{table='late'} > 0"));
  CHECK(prometheus.finds("ebbkeep_chunks_awaiting_compression{table='late'} == 0"));
  site.sql(
      R"(SELECT alter_job(job_id, scheduled => false) FROM timescaledb_information.jobs WHERE hypertable_name = 'late';
              INSERT INTO late VALUES (0, now() - interval '20 days'))");
  CHECK(prometheus.finds("ebbkeep_chunks_awaiting_compression{table='late'} == 1"));
  CHECK(prometheus.finds("ebbkeep_native_job_healthy{table='late',policy='compression'} == 0"));
  CHECK(prometheus.finds("ALERTS{alertname='EbbkeepNativeJobUnhealthy',table='late'}"));
}

void check_dashboard(const Prometheus& prometheus, bool timescale) {
  const Outcome dashboard{.out = document("dashboard.json")};
  std::vector<std::string> queries = matches(replace_all(dashboard.out, "\\\"", "'"), R"(label_values\((.*), \w+\))");
  CHECK(queries.size() == 2);
  for (std::size_t panel = 0; panel < dashboard.size("/panels"); ++panel) {
    const std::string targets = fmt::format("/panels/{}/targets", panel);
    for (std::size_t target = 0; target < dashboard.size(targets); ++target)
      queries.push_back(dashboard.at(fmt::format("{}/{}/expr", targets, target)));
  }
  for (const std::string& query : queries) {
    if (!timescale && query.find("compression") != std::string::npos) continue;
    const std::string filled =
        replace_all(replace_all(replace_all(query, "$instance", ".*"), "$table", ".*"), "$__rate_interval", "1m");
    CHECK_MESSAGE(prometheus.finds(filled), filled);
  }
}

TEST_CASE("monitoring: Prometheus sees every metric, the alerts follow them, and every dashboard query has data") {
  const bool timescale = available(Backend::timescale);
  Site site{timescale ? Backend::timescale : Backend::postgres};
  Backlog backlog{site};
  add_troubles(site);
  site.sql("UPDATE ebbkeep.deferredwrites SET createdat = createdat - interval '2 hours'; ANALYZE events");
  backlog.brake();
  Daemon daemon{site};
  INFO(daemon.process().output(), daemon.scrape());
  const Prometheus prometheus{daemon.port()};
  REQUIRE(backlog.in_mid_batch());
  REQUIRE(prometheus.finds("up == 1"));

  check_while_behind(prometheus);
  backlog.release();
  check_when_done(prometheus);
  if (timescale) check_native(site, prometheus);
  check_dashboard(prometheus, timescale);

  for (const std::string& family : matches(daemon.scrape(), R"(# TYPE ebbkeep_(\w+))")) {
    CHECK_MESSAGE(document("reference/monitoring.md").find("`" + family + "`") != std::string::npos, family);
  }
  CHECK(daemon.stop() == 0);
  CHECK(prometheus.finds("ALERTS{alertname='EbbkeepDown'}"));
}

}  // namespace
}  // namespace ebbkeep::test
