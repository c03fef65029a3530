// Each recipe of the manual, as printed, on tables of the application's shape.
#include <ctime>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "core/text/text.h"
#include "tests/support/purging.h"

namespace ebbkeep::test {
namespace {

std::string recipe(const std::string& application) {
  const std::string page = read_file(source_folder() / "docs/guides/recipes.md");
  const std::string fence = "```toml\n";
  const std::size_t start = page.find(fence, page.find("## " + application + "\n")) + fence.size();
  return page.substr(start, page.find("```", start) - start);
}

/// Runs the statements, in which `<N>` is the time N days ago, `[N]` the same in seconds since 1970, and TIME a type
/// for the first. Then it purges by the recipe.
void follow(Site& site, const std::string& application, std::string sql) {
  for (const int days : {1, 10, 20, 50, 100, 200, 400}) {
    sql = replace_all(sql, fmt::format("<{}>", days), days_ago(site, days));
    sql = replace_all(sql, fmt::format("[{}]", days), std::to_string(std::time(nullptr) - days * day));
  }
  sql = replace_all(sql, " TIME", site.mysql() ? " DATETIME" : " timestamp");
  site.sql(site.mysql() ? replace_all(sql, "\"", "`") : sql);
  site.configure(recipe(application));
  site.must({"ensure"});
  site.must({"purge", "--all"});
}

std::string values(Site& site, const std::string& column, const std::string& table) {
  return ids(site, fmt::format("(SELECT {} AS id FROM {}) s", column, table));
}

}  // namespace

TEST_CASE("recipes: Zabbix") {
  on_both_engines([](Site& site) {
    follow(site, "Zabbix",
           "CREATE TABLE items (itemid bigint PRIMARY KEY, history varchar(40)); INSERT INTO items VALUES (1, '31d'), "
           "(2, '1d'), (3, '{$KEEP}'), (4, '1w2d');"
           "CREATE TABLE history (itemid bigint, clock int, ns int, PRIMARY KEY (itemid, clock, ns));"
           "INSERT INTO history VALUES (1, [20], 1), (1, [50], 2), (2, [1], 3), (2, [10], 4), (3, [400], 5), (4, "
           "[400], 6);"
           "CREATE TABLE events (eventid bigint PRIMARY KEY, clock int); INSERT INTO events VALUES (1, [400]), (2, "
           "[400]), (3, [200]);"
           "CREATE TABLE problem (eventid bigint, r_eventid bigint, FOREIGN KEY (eventid) REFERENCES events (eventid) "
           "ON DELETE CASCADE);"
           "INSERT INTO problem VALUES (1, NULL), (2, 3);"
           "CREATE TABLE alerts (eventid bigint, FOREIGN KEY (eventid) REFERENCES events (eventid) ON DELETE CASCADE); "
           "INSERT INTO alerts VALUES (1), (2), (3)");
    CHECK(values(site, "ns", "history") == "1 3 5 6");
    CHECK(values(site, "eventid", "events") + "/" + values(site, "eventid", "alerts") + "/" +
              values(site, "eventid", "problem") ==
          "1 3/1 3/1");
  });
}

TEST_CASE("recipes: Keycloak") {
  on_both_engines([](Site& site) {
    follow(site, "Keycloak",
           "CREATE TABLE realm (id varchar(36) PRIMARY KEY, events_expiration bigint); INSERT INTO realm VALUES "
           "('month', 2592000), ('minute', 60), ('unset', 0);"
           "CREATE TABLE event_entity (id varchar(36) PRIMARY KEY, realm_id varchar(36), event_time bigint); CREATE "
           "INDEX by_realm ON event_entity (realm_id, event_time);"
           "INSERT INTO event_entity VALUES ('a', 'month', [20]000), ('b', 'month', [50]000), ('c', 'minute', [1]000), "
           "('d', 'minute', [10]000), ('e', 'unset', [400]000)");
    CHECK(ids(site, "event_entity") == "a c e");
  });
}

TEST_CASE("recipes: n8n") {
  on_both_engines([](Site& site) {
    follow(site, "n8n",
           "CREATE TABLE execution_entity (id int PRIMARY KEY, status varchar(20), \"stoppedAt\" TIME);"
           "INSERT INTO execution_entity VALUES (1, 'success', <10>), (2, 'success', <20>), (3, 'error', <50>), (4, "
           "'error', <100>), (5, 'waiting', NULL);"
           "CREATE TABLE execution_data (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES execution_entity (id) ON "
           "DELETE CASCADE);"
           "INSERT INTO execution_data SELECT id FROM execution_entity");
    CHECK(ids(site, "execution_entity") + "/" + ids(site, "execution_data") == "1 3 5/1 3 5");
  });
}

TEST_CASE("recipes: Home Assistant") {
  on_both_engines([](Site& site) {
    follow(site, "Home Assistant",
           "CREATE TABLE states (state_id bigint PRIMARY KEY, metadata_id int, last_updated_ts double precision, "
           "old_state_id bigint, FOREIGN KEY (old_state_id) REFERENCES states (state_id));"
           "INSERT INTO states VALUES (1, 1, [100].5, NULL), (2, 1, [50].5, 1), (3, 1, [20].5, 2), (4, 1, [1].5, 3), "
           "(5, 2, [200], NULL), (6, 2, [100], 5)");
    CHECK(site.text("SELECT state_id, old_state_id FROM states ORDER BY 1") == "3|NULL\n4|3\n6|NULL");
  });
}

TEST_CASE("recipes: Action Scheduler") {
  Site site(Backend::mysql);
  follow(site, "Action Scheduler",
         "CREATE TABLE wp_actionscheduler_actions (action_id bigint unsigned PRIMARY KEY, status varchar(20), "
         "last_attempt_gmt TIME);"
         "INSERT INTO wp_actionscheduler_actions VALUES (1, 'complete', <20>), (2, 'complete', <50>), (3, 'failed', "
         "<50>), (4, 'failed', <100>), (5, 'pending', <400>), (6, 'canceled', '0000-00-00');"
         "CREATE TABLE wp_actionscheduler_logs (action_id bigint unsigned, KEY (action_id)); INSERT INTO "
         "wp_actionscheduler_logs SELECT action_id FROM wp_actionscheduler_actions");
  CHECK(values(site, "action_id", "wp_actionscheduler_actions") + "/" +
            values(site, "action_id", "wp_actionscheduler_logs") ==
        "1 3 5 6/1 3 5 6");
}

TEST_CASE("recipes: Traccar") {
  on_both_engines([](Site& site) {
    follow(site, "Traccar",
           "CREATE TABLE tc_positions (id int PRIMARY KEY, deviceid int, fixtime TIME); CREATE INDEX by_device ON "
           "tc_positions (deviceid, fixtime);"
           "INSERT INTO tc_positions VALUES (1, 1, <400>), (2, 1, <200>), (3, 2, <200>), (4, 2, <100>), (5, 2, <1>);"
           "CREATE TABLE tc_devices (id int, positionid int); INSERT INTO tc_devices VALUES (1, 2), (2, 5), (3, NULL)");
    CHECK(ids(site, "tc_positions") == "2 4 5");
  });
}

TEST_CASE("recipes: Spring Batch") {
  on_both_engines([](Site& site) {
    const std::vector<std::pair<std::string, std::string>> children{
        {"batch_job_execution_params", "batch_job_execution"},
        {"batch_job_execution_context", "batch_job_execution"},
        {"batch_step_execution", "batch_job_execution"},
        {"batch_step_execution_context", "batch_step_execution"}};
    std::string sql =
        "CREATE TABLE batch_job_instance (id bigint PRIMARY KEY); INSERT INTO batch_job_instance VALUES (1);"
        "CREATE TABLE batch_job_execution (id bigint PRIMARY KEY, end_time TIME" +
        up("batch_job_instance") +
        ");"
        "INSERT INTO batch_job_execution VALUES (1, <100>, 1), (2, <50>, 1), (3, NULL, 1)";
    for (const auto& [child, parent] : children)
      sql += fmt::format("; CREATE TABLE {0} (id bigint PRIMARY KEY{1}); INSERT INTO {0} SELECT id, id FROM {2}", child,
                         up(parent), parent);
    follow(site, "Spring Batch", sql);
    CHECK(ids(site, "batch_job_instance") + "/" + ids(site, "batch_job_execution") == "1/2 3");
    for (const auto& child : children) CHECK(ids(site, child.first) == "2 3");
  });
}

}  // namespace ebbkeep::test
