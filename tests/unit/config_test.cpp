#include <doctest/doctest.h>
#include <fmt/format.h>

#include <algorithm>

#include "config/load.h"
#include "core/text/text.h"
#include "tests/support/process.h"

using namespace ebbkeep;
using namespace ebbkeep::test;
using namespace std::chrono_literals;
using doctest::Contains;

namespace {

using Names = std::vector<std::string>;

/// Two lines each.
const std::string database = "[database]\nurl = 'postgresql:///app'\n";
const std::string mysql = "[database]\nurl = 'mysql://u@h/app'\n";
const std::string events = "[tables.events]\ntime_column = 'at'\n";
const std::string pramnos = "presets = ['pramnos']\n" + database;

std::string rollup(const std::string& name, const std::string& source, const std::string& bucket = "1 hour") {
  return fmt::format("[aggregates.{}]\nsource = '{}'\nbucket = '{}'\ncolumns = {{ n = 'count(*)' }}\n", name, source,
                     bucket);
}

struct Files : Folder {
  [[nodiscard]] LoadedConfig load(const std::string& text) const { return load_config({write("ebbkeep.toml", text)}); }

  /// One error on each line, without the folder.
  [[nodiscard]] std::string errors(const std::string& text) const {
    try {
      static_cast<void>(load(text));
    } catch (const ConfigError& error) {
      return replace_all(error.what(), path().string() + "/", "");
    }
    return "";
  }

  void refuses(const std::string& text, const std::string& message) const {
    const auto said = errors(text);
    CAPTURE(text.substr(0, 500));
    CHECK(said.c_str() == Contains(message.c_str()));
    CHECK(std::ranges::count(said, '\n') == 0);
  }
};

}  // namespace

TEST_CASE_FIXTURE(Files, "configuration: every key reaches its setting") {
  write("secret", "\xEF\xBB\xBF p w\r\n\r\n");
  const auto [config, warnings, sections] = load(database + R"toml(
password_file = "secret"
table_prefix = "p_"
[daemon]
listen = "localhost:1"
retention_every = "1s"
drain_every = "2s"
drift_every = "3s"
sample_every = "4s"
repair = "All"
workers = 7
[limits]
lock_timeout = "5s"
max_replica_lag = "6s"
replicas = ["one", "two"]
max_rows_per_second = 20_000
window = "22:00 - 6:30"
[queue]
table = "app.queue"
time_zone = "Europe/Athens"
[tables.iot.readings]
time_column = "at"
time_unit = "ms"
chunk_interval = "1 day"
compress_after = "7 days"
retention = "2 years"
segmentby = ["a, b", "c"]
orderby = ["d", "at DESC"]
deferred_writes = true
conflict = "c, at"
conflict_update = []
batch = 10
max_batches = 20
keep_where = "held"
archive_to = "cold.readings"
[tables.parts]
time_column = "day"
time_zone = "utc"
drop_partitions = true
retention = "Forever"
compress_after = "never"
[aggregates.reports.hourly]
start_offset = "3 hours"
end_offset = "0 hours"
schedule_interval = "1 day"
retention = "10 years"
source = "iot.readings"
bucket = "1 hour"
group_by = "c"
[aggregates.reports.hourly.columns]
samples = "count(*)"
mean = "avg(v)"
)toml");
  CHECK(warnings.empty());
  CHECK(config.database == Endpoint{Dialect::postgres, {{"dbname", "app"}}, " p w"});
  CHECK(config.table_prefix == "p_");
  CHECK(config.origin.ends_with(":" + (path() / "ebbkeep.toml").string()));
  const auto& daemon = config.daemon;
  CHECK(daemon.listen == "127.0.0.1:1");
  CHECK(std::vector{daemon.retention_every, daemon.drain_every, daemon.drift_every, daemon.sample_every,
                    config.limits.lock_timeout,
                    config.limits.max_replica_lag} == std::vector<Duration>{1s, 2s, 3s, 4s, 5s, 6s});
  CHECK(daemon.repair == Repair::all);
  CHECK(daemon.workers == 7);
  CHECK(config.limits.replicas == Names{"one", "two"});
  CHECK(config.limits.max_rows_per_second == 20'000);
  const auto window = config.limits.window.value_or(DailyWindow{});
  CHECK(std::vector{window.contains(21h + 59min), window.contains(22h), window.contains(6h + 29min),
                    window.contains(6h + 30min)} == std::vector{false, true, true, false});
  CHECK(config.queue.table == "app.queue");
  CHECK(config.queue.time_zone == "Europe/Athens");

  REQUIRE(config.tables.size() == 3);
  const auto& readings = *config.table("iot.readings");
  CHECK(readings.expiry == Expiry{{"at", TimeUnit::ms}, Interval{24}, "held", "cold.readings"});
  CHECK(readings.chunk_interval == Interval{.days = 1});
  CHECK(readings.compress_after == Interval{.days = 7});
  CHECK(readings.layout == Layout{Names{"a, b", "c"}, std::vector<OrderColumn>{{"d"}, {"at", true, true}}});
  CHECK(readings.writes == WriteRule{true, {"c", "at"}, Names{}});
  CHECK(readings.batch == 10);
  CHECK(readings.max_batches == 20);
  const auto& parts = *config.table("parts");
  CHECK(parts.expiry == Expiry{{.column = "day", .zone = "UTC"}});
  CHECK((parts.says_forever && parts.says_never && parts.drop_partitions && !parts.wants_hypertable()));

  const auto& hourly = *config.aggregate("reports.hourly");
  CHECK(hourly.start_offset == parse_interval("3h"));
  CHECK(hourly.end_offset == Interval{});
  CHECK(hourly.schedule_interval == Interval{.days = 1});
  CHECK(
      hourly.definition ==
      AggregateDefinition{"iot.readings", parse_interval("1h"), {"c"}, {{"samples", "count(*)"}, {"mean", "avg(v)"}}});
  CHECK(config.table("reports.hourly")->of_aggregate);
  CHECK(config.table("reports.hourly")->expiry == Expiry{{"bucket", TimeUnit::ms}, Interval{120}});
}

TEST_CASE_FIXTURE(Files, "configuration: the preset holds the Pramnos tables, but not the audit log") {
  const auto config = load(pramnos).config;
  Names tables;
  for (const auto& table : config.tables) {
    const auto text = [](const std::optional<Interval>& interval) { return to_string(interval.value_or(Interval{})); };
    tables.push_back(join({table.name, table.expiry.time.column, text(table.chunk_interval), text(table.compress_after),
                           text(table.expiry.retention)}));
  }
  CHECK(tables == Names{"applications.application_stats, time, 14 days, 60 days, 3 years",
                        "authserver.data_processing_records, processed_at, 7 days, 90 days, 3 years",
                        "authserver.gdpr_requests, requested_at, 1 month, 1 year, 7 years",
                        "authserver.twofactor_attempts, attempt_time, 7 days, 7 days, 2 years",
                        "authserver.user_activity_log, created_at, 1 day, 30 days, 2 years",
                        "authserver.user_consents, granted_at, 1 month, 6 months, 7 years",
                        "tokenactions, action_time, 14 days, 60 days, 3 years"});
  CHECK(config.table("tokenactions")->layout.segmentby == Names{"urlid", "method"});
  CHECK(config.aggregates.size() == 5);
  CHECK(config.aggregate("applications.application_stats_daily")->start_offset == Interval{.days = 3});
  CHECK(config.queue.table == "pramnos.deferredwrites");
}

TEST_CASE_FIXTURE(Files, "configuration: later layers win key by key") {
  write("ebbkeep.d/20-last.toml", "tables.tokenactions.retention = '10 years'\n" + events);
  write("ebbkeep.d/10-first.toml", R"(
[tables.tokenactions]
retention = "5 years"
batch = 7
[tables.authserver.user_consents]
retention = "forever"
[tables."authserver.gdpr_requests"]
enabled = false
[aggregates.authserver.daily_2fa_stats]
enabled = false
)");
  for (const auto* const ignored : {".#lock.toml", "30.toml.bak", "40.conf"})
    write(std::string{"ebbkeep.d/"} + ignored, "?");
  const auto [config, warnings, sections] =
      load(pramnos + "[tables.tokenactions]\nretention = '4 years'\nmax_batches = 8");
  const auto& actions = *config.table("tokenactions");
  CHECK(actions.expiry.retention == Interval{120});
  CHECK(actions.batch == 7);
  CHECK(actions.max_batches == 8);
  CHECK(actions.compress_after == Interval{.days = 60});
  CHECK_FALSE(config.table("authserver.user_consents")->expiry.retention);
  CHECK(config.table("events") != nullptr);
  CHECK(config.table("authserver.gdpr_requests") == nullptr);
  CHECK(config.disabled_tables == Names{"authserver.gdpr_requests"});
  CHECK(config.aggregates.size() == 4);
  REQUIRE(warnings.size() == 1);
  CHECK(warnings[0].c_str() == Contains("40.conf: not read"));
}

TEST_CASE_FIXTURE(Files, "configuration: names are exact, however they are written") {
  const auto config = load(database + R"(
[tables]
inline = { time_column = "at" }
[tables.audit]
time_column = "at"
[tables.audit.retention]
time_column = "at"
[tables."My Schema".'O"dd; näme']
time_column = "At Time"
)")
                          .config;
  Names names;
  for (const auto& table : config.tables) names.push_back(table.name);
  CHECK(names == Names{"My Schema.O\"dd; näme", "audit", "audit.retention", "inline"});
  CHECK(config.tables[0].expiry.time.column == "At Time");
}

TEST_CASE_FIXTURE(Files, "configuration: all errors are listed at once, with file, line and nearest key") {
  write("ebbkeep.d/a.toml",
        "[tables.events]\nretention = '1 year'\nretension = '2 years'\n[tables.evnts]\nbatch = 1\n");
  CHECK(errors(database + events + "retention = '6m'\nworkers = 2\n[deamon]\n[limits]\nwindow = 5\nzzz = 1\n") ==
        "ebbkeep.d/a.toml:3: tables.events.retension: unknown key; did you mean retention?\n"
        "ebbkeep.d/a.toml:4: tables.evnts: a new table needs a time_column; did you mean events?\n"
        "ebbkeep.toml:5: tables.events.retention: \"m\" is ambiguous; write \"months\" or \"minutes\"\n"
        "ebbkeep.toml:6: tables.events.workers: unknown key here; it belongs under [daemon]\n"
        "ebbkeep.toml:7: deamon: unknown key; did you mean daemon?\n"
        "ebbkeep.toml:9: limits.window: expected a string in quotes, not a number\n"
        "ebbkeep.toml:10: limits.zzz: unknown key; the nearest valid one is window");
}

TEST_CASE_FIXTURE(Files, "configuration: a bad value is an error") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"retention = '0 days'", "longer than zero"},
      {"retention = '-5 days'", "negative"},
      {"retention = '90'", "no unit"},
      {"retention = 90", "an interval with its unit"},
      {"retention = 'never'", "\"forever\""},
      {"retention = '2000 years'", "1,000 years"},
      {"retention = { days = 90 }", "events.retention: expected"},
      {"retention = 90 days", "text needs double quotes"},
      {"retention = \u201c90 days\u201d", "curly quotes"},
      {"time_column = 'b'", "ebbkeep.toml:5: not valid TOML"},
      {"chunk_interval = '0s'", "longer than zero"},
      {"compress_after = 'forever'", "\"never\""},
      {"batch = '5'", "whole number"},
      {"batch = 5.0", "whole number"},
      {"enabled = 'false'", "true or false"},
      {"keep_where = ' '", "empty"},
      {R"(keep_where = "a\u0000b")", "NUL"},
      {"segmentby = ['a', 1]", "array of strings"},
      {"conflict = ['a', 'a']", "repeats"},
      {"time_unit = 'millis'", "\"ms\""},
      {"time_zone = 'Europe/Athen'", "unknown time zone"},
      {"time_zone = 'CET'", "unknown time zone"},
      {"time_zone = '+02:00'", "unknown time zone"},
      {"time_zone = '/usr/share/zoneinfo/UTC'", "unknown time zone"},
      {"presets = ['pramnos']", "above the first section"},
      {"[tables.'a.']\ntime_column = 'at'", "bad name"},
      {"[tables." + std::string(64, 'x') + "]\ntime_column = 'at'", "63 bytes"},
      {"[[tables.other]]", "single brackets"},
      {"[[daemon]]", "single brackets"},
      {"[daemon]\nlisten = '19841'", "IP address and a port"},
      {"[daemon]\nlisten = '127.0.0.1:99999'", "IP address and a port"},
      {"[daemon]\nrepair = 'yes'", "\"safe\""},
      {"[daemon]\nworkers = 0", "from 1 to 64"},
      {"[limits]\nlock_timeout = '10 us'", "from 1 ms"},
      {"[limits]\nwindow = '10pm-6am'", "24-hour"},
      {"[limits]\nwindow = '06:00-06:00'", "same time"},
      {"[limits]\nreplicas = ['postgresql://standby']", "application_name"},
      {"[aggregates.a]\nbucket = '1 month 1 day'", "cannot have days"},
  };
  for (const auto& [text, message] : cases) refuses(fmt::format("{}{}{}\n", database, events, text), message);
  refuses("presets = ['pramos']\n" + database, "ebbkeep.toml:1: presets: no such preset; use pramnos");
  refuses(events, "no database is named");
  refuses("[database]\nurl = 'mysql://h'", "names no database");
  refuses(mysql + "[limits]\nreplicas = ['standby']", "by a URL");
  refuses(database + "password_file = 'nowhere'", "ebbkeep.toml:3: database.password_file: cannot read");
  write("two-lines", "user\npassword\n");
  refuses(database + "password_file = 'two-lines'", "password alone");
  refuses(std::string{"\xFF\xFE[\0d\0", 6}, "save it as UTF-8");
  CHECK_THROWS_WITH_AS(load_config({path() / "nowhere.toml"}), Contains("nowhere.toml: cannot read"), ConfigError);
  CHECK_THROWS_WITH_AS(load_config({path()}), Contains("Is a directory"), ConfigError);
}

TEST_CASE_FIXTURE(Files, "configuration: a contradiction is an error") {
  const auto week = "retention = '7 days'\n";
  const std::vector<std::pair<std::string, std::string>> cases{
      {"drop_partitions = true\nkeep_where = 'held'", "contradicts keep_where"},
      {"drop_partitions = true\narchive_to = 'cold'", "contradicts archive_to"},
      {"archive_to = 'public.events'", "come back"},
      {"archive_to = 'cold'\n[tables.cold]\ntime_column = 'at'\narchive_to = 'events'", "come back"},
      {"conflict_update = ['v']", "needs conflict"},
      {"segmentby = 'a'\norderby = 'a DESC'", "in segmentby too"},
      {"[tables.public.events]\nenabled = false", "names the same table as [tables.events] at ebbkeep.toml:3"},
      {"[aggregates.events]", "names the same table"},
      {"[queue]\ntable = 'events'", "its queue"},
      {"[tables.ebbkeep.runs]\ntime_column = 'at'", "own records"},
      {"[tables.a.b]\ntime_column = 'x'\n[tables.'a.b']\ntime_column = 'y'", "also set on line 6"},
      {week + rollup("a", "events", "1 day") + "start_offset = '30 days'",
       "10: aggregates.a.start_offset: a refresh window"},
      {"retention = '30 days'\n" + rollup("a", "events") + "start_offset = '1 month'", "into expired data"},
      {rollup("a", "events") + week + rollup("b", "a") + "start_offset = '8 days'", "retention of a is 7 days"},
      {"[aggregates.a]\nretention = '7 days'\nstart_offset = '8 days'", "the aggregate itself"},
      {"[aggregates.a]\nstart_offset = '1 hour'\nend_offset = '1 hour'", "window is empty"},
      {week + rollup("a", "events", "1 month"), "before their bucket is complete"},
      {rollup("a", "b") + rollup("b", "c") + rollup("c", "b"), "cycle: b -> c -> b"},
      {rollup("a", "a"), "cycle: a -> a"},
      {rollup("a", "event"), "did you mean events?"},
      {rollup("a", "events", "1 week") + rollup("b", "a", "1 month"), "not a whole number"},
      {rollup("a", "events", "2 hours") + rollup("b", "a", "3 hours"), "not a whole number"},
      {rollup("a", "events") + "group_by = 'n'", "two columns named n"},
      {rollup("a", "events") + "group_by = 'bucket'", "two columns named bucket"},
      {"[aggregates.a]\nsource = 'events'", "needs bucket and columns"},
  };
  for (const auto& [text, message] : cases) refuses(fmt::format("{}{}{}\n", database, events, text), message);
  const std::string flattened = "[tables.a.b]\ntime_column = 'at'\n[tables.a_b]\ntime_column = 'at'\n";
  refuses(mysql + flattened, "names the same table");
  CHECK(errors(database + flattened).empty());
}

TEST_CASE_FIXTURE(Files, "configuration: aggregates follow their sources, and are disabled with them") {
  const auto chain = rollup("a", "b", "1 month") + rollup("b", "c", "1 day") + rollup("c", "events");
  Names order;
  const auto enabled = load(database + events + chain);
  for (const auto& aggregate : enabled.config.aggregates) order.push_back(aggregate.name);
  CHECK(order == Names{"c", "b", "a"});
  const auto disabled = load(database + events + "enabled = false\n" + chain);
  CHECK(disabled.config.aggregates.empty());
  CHECK(disabled.warnings.size() == 3);
}

TEST_CASE_FIXTURE(Files, "configuration: what is odd but harmless gets a warning") {
  const auto loaded =
      load(database + events + "batch = 0\nmax_batches = 100_001\nretention = '1d'\ncompress_after = '2d'\n" +
           "[tables.event]\nenabled = false\n");
  CHECK(loaded.config.tables[0].batch == 1);
  CHECK(loaded.config.tables[0].max_batches == 100'000);
  REQUIRE(loaded.warnings.size() == 4);
  CHECK(loaded.warnings[0].c_str() == Contains("ebbkeep.toml:5: tables.events.batch: 0 is outside 1 to 1,000,000"));
  CHECK(loaded.warnings[2].c_str() == Contains("before compress_after"));
  CHECK(loaded.warnings[3].c_str() == Contains("did you mean events?"));
}

TEST_CASE_FIXTURE(Files, "configuration: the stated limits hold") {
  std::string text = database;
  for (int i = 0; i < 10'000; ++i) text += fmt::format("[tables.t{}]\ntime_column = 'at'\n", i);
  CHECK(load(text).config.tables.size() == 10'000);
  refuses(text + events, "more than 10,000 tables");

  text = database + "#";
  text.resize(std::size_t{16} << 20U, ' ');
  CHECK(errors(text).empty());
  refuses(text + " ", "larger than 16 MiB");

  refuses(database + "a = " + std::string(100'000, '['), "nested");
  refuses(fmt::format("[{}]", join(Names(200'000, "a"), ".")), "5,000 dots");
}
