#include <doctest/doctest.h>
#include <fmt/format.h>

#include <ctime>
#include <random>
#include <tuple>

#include "config/load.h"
#include "core/model/layout.h"
#include "core/text/text.h"
#include "tests/support/site.h"

using namespace ebbkeep;
using namespace ebbkeep::test;
using doctest::Contains;

namespace {

using Names = std::vector<std::string>;

constexpr auto later = "initial_start => now() + interval '1 day'";

struct Imported {
  std::string text;
  Config config;

  [[nodiscard]] const TableDeclaration& table(const std::string& name) const {
    CAPTURE(text);
    REQUIRE(config.table(name) != nullptr);
    return *config.table(name);
  }

  void has(const std::string& part) const { CHECK(text.c_str() == Contains(part.c_str())); }
};

/// Imports with nothing but the URL, and requires that the result would change only ebbkeep's own record.
Imported round_trip(Site& site) {
  const auto imported = run_program({{binary().string(), "import", "--url", site.url()}, "", {"EBBKEEP_CONFIG="}});
  CAPTURE(imported.err);
  CAPTURE(imported.out);
  REQUIRE(imported.status == 0);
  site.folder().write("ebbkeep.toml", imported.out);
  const auto planned = site.ebbkeep({"ensure", "--dry-run", "--sql"});
  CAPTURE(planned.out);
  CAPTURE(planned.err);
  CHECK(planned.status == (imported.says("## Blocked: the refresh window") ? 1 : 0));
  for (const std::string change :
       {"ALTER ", "create_hypertable", "_policy(", "alter_job", "delete_job", "set_chunk_time_interval",
        "set_integer_now_func", "CREATE TABLE", "CREATE MATERIALIZED", "DROP TABLE", "DROP MATERIALIZED"}) {
    CAPTURE(change);
    CHECK(planned.out.find(change) == std::string::npos);
  }
  return {imported.out, load_config({site.config_file()}).config};
}

void hypertable(Site& site, const std::string& name, const std::string& type, const std::string& chunk) {
  site.sql(
      fmt::format("CREATE TABLE {0} (at {1} NOT NULL, device int, v int);"
                  "SELECT create_hypertable('{0}', 'at', chunk_time_interval => {2})",
                  name, type, chunk));
}

void integer_hypertable(Site& site, const std::string& name, std::int64_t rate) {
  hypertable(site, name, "bigint", std::to_string(86400 * rate));
  site.sql(
      fmt::format("CREATE FUNCTION {0}_now() RETURNS bigint STABLE LANGUAGE sql AS 'SELECT extract(epoch FROM "
                  "now())::bigint * {1}';"
                  "SELECT set_integer_now_func('{0}', '{0}_now'); INSERT INTO {0} VALUES ({0}_now())",
                  name, rate));
}

void continuous_aggregate(Site& site, const std::string& name, const std::string& source, const std::string& bucket) {
  site.sql(fmt::format(
      "CREATE MATERIALIZED VIEW {} WITH (timescaledb.continuous) AS SELECT time_bucket({}, at) AS period, count(*) "
      "FROM {} GROUP BY 1 WITH NO DATA",
      name, bucket, source));
}

}  // namespace

TEST_CASE("import describes hypertables, their jobs and continuous aggregates") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  site.sql(fmt::format(R"(
    CREATE SCHEMA "My Schema";
    CREATE TABLE "My Schema"."O""dd.näme" ("At Time" timestamptz NOT NULL, "a, b" int, "order" int);
    SELECT create_hypertable('"My Schema"."O""dd.näme"', 'At Time', chunk_time_interval => interval '36 hours');
    ALTER TABLE "My Schema"."O""dd.näme"
      SET (timescaledb.compress, timescaledb.compress_segmentby = '"a, b"', timescaledb.compress_orderby = '"order" NULLS FIRST');
    SET IntervalStyle = iso_8601;
    SELECT add_compression_policy('"My Schema"."O""dd.näme"', interval '1 mon 15 days', {0});
    SELECT add_retention_policy('"My Schema"."O""dd.näme"', interval '18 months', {0}))",
                       later));
  for (const auto* const name : {"bare", "created", "paused", "backwards"})
    hypertable(site, name, "timestamptz", "interval '1 day'");
  integer_hypertable(site, "epochs", 1000);
  hypertable(site, "serials", "bigint", "1000");
  continuous_aggregate(site, "hourly", "bare", "'1 hour'");
  continuous_aggregate(site, "unscheduled", "bare", "'1 hour'");
  site.sql(fmt::format(R"(
    INSERT INTO serials VALUES (1), (2);
    INSERT INTO paused VALUES ('2020-01-01');
    CREATE MATERIALIZED VIEW totals AS SELECT 1;
    SELECT add_retention_policy('created', drop_created_before => interval '9 days', {0});
    SELECT alter_job(add_retention_policy('paused', interval '90 days', {0}), scheduled => false);
    SELECT add_retention_policy('backwards', interval '-5 days', {0});
    SELECT add_retention_policy('epochs', 864000000, {0});
    SELECT add_continuous_aggregate_policy('hourly', interval '3 days', interval '2 hours', interval '30 minutes', {0});
    SELECT add_retention_policy('hourly', interval '5 years', {0}))",
                       later));

  const auto imported = round_trip(site);
  CHECK(site.count("pg_namespace WHERE nspname = 'ebbkeep'") == 0);
  const auto& odd = imported.table("My Schema.O\"dd.näme");
  CHECK(odd.expiry == Expiry{{"At Time"}, Interval{18}});
  CHECK(odd.chunk_interval == parse_interval("1 day 12 hours"));
  CHECK(odd.compress_after == Interval{1, 15});
  CHECK(odd.layout == Layout{Names{"a, b"}, parse_order("order NULLS FIRST, At Time DESC")});
  CHECK(imported.table("epochs").expiry == Expiry{{"at", TimeUnit::ms}, Interval{.days = 10}});
  CHECK(imported.table("epochs").chunk_interval == Interval{.days = 1});
  CHECK(imported.table("paused").expiry.retention == Interval{.days = 90});
  for (const auto* const name : {"bare", "created", "backwards"}) CHECK_FALSE(imported.table(name).expiry.retention);
  REQUIRE(imported.config.aggregates.size() == 1);
  const auto& hourly = imported.config.aggregates[0];
  CHECK(hourly.start_offset == Interval{.days = 3});
  CHECK(hourly.end_offset == parse_interval("2 hours"));
  CHECK(hourly.schedule_interval == parse_interval("30 minutes"));
  CHECK(hourly.retention == Interval{60});
  for (const auto* const part : {"is paused", "drop_created_before", "cannot be negative", "# [tables.serials]",
                                 "add its time_unit", "# [aggregates.unscheduled]", "# [aggregates.totals]"}) {
    imported.has(part);
  }

  const std::string jobs =
      "SELECT job_id, config, scheduled, schedule_interval FROM timescaledb_information.jobs ORDER BY 1";
  const auto before = site.text(jobs);
  site.must({"ensure"});
  CHECK(site.text(jobs) == before);
  site.ebbkeep({"purge", "--table", "paused"});
  CHECK(site.count("paused") == 1);
  CHECK(round_trip(site).config.tables.size() == imported.config.tables.size());
  CHECK(site.ebbkeep({"ensure", "--dry-run", "--detailed-exitcode"}).status == 0);
}

TEST_CASE("import round-trips any mixture of time types, jobs and server zones") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  std::mt19937 random{5};
  const auto pick = [&](const Names& choices) { return choices[random() % choices.size()]; };
  for (int i = 0; i < 24; ++i) {
    const auto name = fmt::format("t{}", i);
    const auto type = pick({"timestamptz", "timestamp", "date", "1", "1000000000"});
    const bool epoch = type[0] == '1';
    const auto age = [&] {
      return epoch ? fmt::format("{}::bigint * {} + {}", pick({"3600", "2592000"}), type, pick({"0", "0", "1"}))
                   : fmt::format("interval '{}'", pick({"2 days", "1 mon", "1 year 3 hours", "0", "2000 years"}));
    };
    if (epoch) {
      integer_hypertable(site, name, std::stoll(type));
    } else {
      hypertable(site, name, type, pick({"interval '1 day'", "interval '1 month'"}));
    }
    if (random() % 2 == 0) {
      continuous_aggregate(site, name + "_sums", name, epoch ? "60::bigint * " + type : "'1 day'");
      site.sql(fmt::format("SELECT add_continuous_aggregate_policy('{}_sums', {}, NULL, interval '1 hour', {})", name,
                           pick({"NULL", epoch ? "864000::bigint * " + type : "interval '10 days'"}), later));
    }
    if (random() % 3 != 0) {
      site.sql(fmt::format("SELECT alter_job(add_retention_policy('{}', {}, {}), scheduled => {})", name, age(), later,
                           pick({"true", "false"})));
    }
    if (random() % 3 != 0)
      site.sql(fmt::format("ALTER TABLE {} SET (timescaledb.compress{})", name,
                           pick({"", ", timescaledb.compress_segmentby = 'device'"})));
    if (random() % 2 == 0 &&
        site.count(fmt::format(
            "timescaledb_information.hypertables WHERE compression_enabled AND hypertable_name = '{}'", name)) == 1) {
      site.sql(fmt::format("SELECT add_compression_policy('{}', {}, {})", name, age(), later));
    }
  }
  for (const auto* const zone : {"UTC", "Asia/Tokyo"}) {
    site.sql(fmt::format("ALTER DATABASE {} SET TimeZone = '{}'", site.database(), zone));
    const auto config = round_trip(site).config;
    CHECK(config.tables.size() == 24);
    for (const auto& table : config.tables) {
      const auto job = fmt::format(
          "timescaledb_information.jobs WHERE proc_name = 'policy_retention' AND hypertable_name = '{}'", table.name);
      if (table.expiry.retention) CHECK(site.count(job) == 1);
    }
  }
}

TEST_CASE("import writes the zone in which a retention job reads a zoneless column") {
  if (!available(Backend::timescale)) return;
  Site site{Backend::timescale};
  for (const auto* const name : {"events", "jobless"}) hypertable(site, name, "timestamp", "interval '1 hour'");
  site.sql(fmt::format("SELECT add_retention_policy('events', interval '1 day', {})", later));
  site.admin(fmt::format("ALTER ROLE {} SET TimeZone = 'Asia/Tokyo'", site.user()));
  const auto imported = round_trip(site);
  CHECK(imported.table("events").expiry == Expiry{{.column = "at", .zone = "Asia/Tokyo"}, Interval{.days = 1}});
  CHECK_FALSE(imported.table("jobless").expiry.time.zone);
  site.must({"ensure"});
  CHECK(site.count("timescaledb_information.jobs WHERE proc_name = 'policy_retention'") == 1);
}

TEST_CASE("import round-trips rules, dependents and time formats") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Site site{backend};
    site.sql(R"(
      CREATE TABLE jobs (id int PRIMARY KEY, at timestamp NULL, level int, days int, previous int,
                         FOREIGN KEY (previous) REFERENCES jobs (id));
      CREATE TABLE steps (id int PRIMARY KEY, job int, FOREIGN KEY (job) REFERENCES jobs (id));
      CREATE TABLE notes (id int PRIMARY KEY, job_id int); CREATE TABLE old_notes (id int, job_id int);
      CREATE TABLE messages (id bigint PRIMARY KEY); CREATE TABLE texts (at varchar(40)))");
    site.configure(R"toml(
[tables.jobs]
time_column = "at"
retention = "90 days"
rules = [{ where = "level = 0", retention = "7 days" }, { where = "level = 9", retention = "forever" }]
retention_from = "days * 86400"
delete_with = ["steps", { table = "notes", on = { job_id = "id" }, archive_to = "old_notes" }]
unlink = ["jobs.previous"]
[tables.messages]
time_column = "id"
time_format = "snowflake"
time_origin = "2015-01-01"
time_shift = 20
retention = "1 year"
[tables.texts]
time_column = "at"
time_format = "iso8601"
retention = "1 year"
)toml");
    site.must({"ensure"});
    const auto declared = load_config({site.config_file()}).config;
    const auto imported = round_trip(site);
    for (const auto& table : declared.tables) CHECK(imported.table(table.name).expiry == table.expiry);
    CHECK(site.ebbkeep({"ensure", "--dry-run", "--detailed-exitcode"}).status == 0);
  }
}

TEST_CASE("import prints what ebbkeep has recorded") {
  for (const Backend backend : backends()) {
    CAPTURE(to_string(backend));
    Site site{backend};
    if (!site.mysql()) site.sql("CREATE SCHEMA iot");
    const std::string readings = site.mysql() ? "iot_readings" : "iot.readings";
    site.sql(
        "CREATE TABLE " + readings +
        " (at bigint NOT NULL, device int NOT NULL, v int, PRIMARY KEY (device, at));"
        "CREATE TABLE logs (at timestamp NOT NULL, held boolean); CREATE TABLE cold (at timestamp NULL, held boolean);"
        "CREATE TABLE gone (at date)");
    site.configure(R"toml(
[tables.iot.readings]
time_column = "at"
time_unit = "ms"
chunk_interval = "1 day"
retention = "1 year"
deferred_writes = true
conflict = ["device", "at"]
conflict_update = ["v"]
[tables.logs]
time_column = "at"
time_zone = "Europe/Athens"
retention = "1 month"
keep_where = "held -- \"why\"\n OR false"
archive_to = "cold"
[tables.gone]
time_column = "at"
retention = "1 day"
[aggregates.daily]
source = "iot.readings"
bucket = "1 day"
group_by = ["device"]
columns = { total = "sum(v)", "how many" = "count(*)" }
start_offset = "5 days"
retention = "3 years"
)toml");
    site.must({"ensure"});
    site.sql("DROP TABLE gone");
    const auto declared = load_config({site.config_file()}).config;
    const auto imported = round_trip(site);
    CHECK(imported.config.tables.size() == 3);
    for (const auto* const name : {"iot.readings", "logs", "daily"}) {
      CHECK(imported.table(name).expiry == declared.table(name)->expiry);
      CHECK(imported.table(name).writes == declared.table(name)->writes);
    }
    REQUIRE(imported.config.aggregates.size() == 1);
    CHECK(imported.config.aggregates[0].definition == declared.aggregates[0].definition);
    CHECK(imported.config.aggregates[0].start_offset == Interval{.days = 5});
    CHECK(site.ebbkeep({"ensure", "--dry-run", "--detailed-exitcode"}).status == 0);
  }
}

TEST_CASE("import keeps a queue that was taken over, and a materialized view that ebbkeep refreshes") {
  Site site{Backend::postgres};
  site.must({"ensure"});
  site.sql(
      "CREATE TABLE deferredwrites (LIKE ebbkeep.deferredwrites INCLUDING ALL); CREATE MATERIALIZED VIEW totals AS "
      "SELECT 1");
  site.configure(
      "[queue]\ntable = 'public.deferredwrites'\ntime_zone = 'Asia/Tokyo'\n[aggregates.totals]\nschedule_interval = '2 "
      "days'\n");
  site.must({"ensure"});
  site.must({"refresh"});
  const auto imported = round_trip(site);
  const auto& config = imported.config;
  CHECK(config.queue.table == "public.deferredwrites");
  CHECK(config.queue.time_zone == "Asia/Tokyo");
  CHECK(config.aggregate("totals") != nullptr);
  imported.has("schedule_interval is not recorded");
}

TEST_CASE("import offers large tables and Pramnos policies for review, and declares none of them") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Site site{backend};
    const std::string pramnos = site.mysql() ? "pramnos_" : "pramnos.";
    if (!site.mysql()) site.sql("CREATE SCHEMA pramnos");
    site.sql(
        "CREATE TABLE digits (d bigint); INSERT INTO digits VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);"
        "CREATE TABLE clicks AS SELECT a.d AS last_time, " +
        std::to_string(std::time(nullptr) - 300'000) +
        " + row_number() OVER () AS ts "
        "FROM digits a, digits b, digits c, digits d, digits e, (SELECT 1 UNION SELECT 2) f;"
        "CREATE TABLE products AS SELECT 1700000000 + ts * 389 % 1009 AS release_time FROM clicks;"
        "CREATE TABLE small (created_at date)");
    site.sql(site.mysql() ? "ANALYZE TABLE clicks, products" : "ANALYZE clicks, products");
    site.sql(replace_all(R"(
      CREATE TABLE @deferredwrites (targetdate date);
      CREATE TABLE @framework_policies (policy_type text, target text, config json, enabled boolean);
      INSERT INTO @framework_policies VALUES
        ('retention', 'small', '{"interval": "90 days", "time_column": "created_at", "batch": 100}', true),
        ('retention', 'small', '{"interval": "9 days"}', false),
        ('aggregate_refresh', 'app.sums', '{"start_offset": "3 hours", "end_offset": null}', true),
        ('compression', 'small', '[]', true),
        ('retention', 'two
[lines]', NULL, true))",
                         "@", pramnos));

    const auto imported = round_trip(site);
    CHECK(imported.config.tables.empty());
    CHECK(imported.config.aggregates.empty());
    CHECK(imported.config.queue.table == "ebbkeep.deferredwrites");
    imported.has("a disabled retention policy for small");
    imported.has("Not converted: framework_policies has an enabled compression policy");
    CHECK(site.must({"import", "--json"}).at("/commented_out") == R"(["clicks","small","app.sums"])");

    const auto reviewed =
        load_config({site.folder().write("reviewed.toml", replace_all(imported.text, "\n# ", "\n"))}).config;
    REQUIRE(reviewed.tables.size() == 2);
    CHECK(reviewed.table("clicks")->expiry == Expiry{{"ts", TimeUnit::s}});
    CHECK(reviewed.table("small")->expiry == Expiry{{"created_at"}, Interval{.days = 90}});
    CHECK(reviewed.table("small")->batch == 100);
    CHECK(reviewed.aggregate("app.sums")->start_offset == parse_interval("3 hours"));
    CHECK(reviewed.queue.table == "pramnos.deferredwrites");
  }
}

TEST_CASE("import prints no time_unit under which the newest rows are not recent") {
  Site site{Backend::postgres};
  site.sql(R"(
    CREATE TABLE messages AS
    SELECT ((extract(epoch FROM now() - timestamptz '2015-01-01') * 1000)::bigint - 100000 + n) << 22 AS created
    FROM generate_series(1, 100000) n;
    CREATE TABLE readings AS SELECT (extract(epoch FROM now()) * 1000)::bigint - 100000 + n AS created
    FROM generate_series(1, 100000) n;
    ANALYZE messages, readings)");
  const auto imported = round_trip(site);
  imported.has("# [tables.readings]\n# time_column = \"created\"\n# time_unit = \"ms\"");
  CHECK(imported.text.find("\"ns\"") == std::string::npos);
}

TEST_CASE("import round-trips partitions and a file archive") {
  for (const Backend backend : backends({Backend::postgres, Backend::mysql})) {
    CAPTURE(to_string(backend));
    Site site{backend};
    site.sql("CREATE TABLE events (id serial, at timestamp NOT NULL); CREATE TABLE audit (at timestamp NULL)");
    site.configure(
        fmt::format("[tables.events]\ntime_column = 'at'\nretention = '30 days'\npartition_interval = '1 week'\n"
                    "partition_by = 'id'\npartitions_ahead = 2\n"
                    "[tables.audit]\ntime_column = 'at'\nretention = '1 year'\narchive_to = 'file://{}'\n",
                    site.config_file().parent_path().string()));
    site.must({"ensure"});
    const auto declared = load_config({site.config_file()}).config;
    const auto imported = round_trip(site);
    CHECK(imported.table("events").partition_interval == Interval{.days = 7});
    CHECK(imported.table("events").partition_by == "id");
    CHECK(imported.table("events").partitions_ahead == 2);
    CHECK(imported.table("audit").expiry == declared.table("audit")->expiry);
    CHECK(site.ebbkeep({"ensure", "--dry-run", "--detailed-exitcode"}).status == 0);
  }
}

TEST_CASE("import reads pg_partman's configuration") {
  if (!needs_extension("pg_partman")) return;
  Site site{Backend::postgres};
  site.admin(fmt::format(
      "CREATE SCHEMA partman; CREATE EXTENSION pg_partman SCHEMA partman; GRANT ALL ON SCHEMA partman TO {0}; "
      "GRANT ALL ON ALL TABLES IN SCHEMA partman TO {0}",
      site.user()));
  const bool old = site.text("SELECT extversion < '5' FROM pg_extension WHERE extname = 'pg_partman'") == "t";
  for (const auto& [name, key, interval] :
       {std::tuple{"dropped", "at", "1 day"}, std::tuple{"detached", "at", "1 month"},
        std::tuple{"numbered", "id", "1000"}}) {
    site.sql(
        fmt::format("CREATE TABLE {0} (id bigint NOT NULL, at timestamptz NOT NULL) PARTITION BY RANGE ({1});"
                    "SELECT partman.create_parent('public.{0}', '{1}', {2}'{3}', p_premake => 2)",
                    name, key, old ? "'native', " : "", interval));
  }
  site.sql(
      "UPDATE partman.part_config SET retention = '90 days', retention_keep_table = parent_table = 'public.detached' "
      "WHERE control = 'at'");
  site.configure("");
  const std::string text = site.must({"import"}).out;
  const Imported imported{text, load_config({site.folder().write("ebbkeep.toml", text)}).config};
  CHECK(imported.table("dropped").expiry.retention == Interval{.days = 90});
  CHECK(imported.table("dropped").partition_interval == Interval{.days = 1});
  CHECK(imported.table("dropped").partitions_ahead == 2);
  CHECK(imported.table("detached").partition_interval == Interval{1});
  CHECK_FALSE(imported.table("detached").expiry.retention);
  imported.has("# retention = \"90 days\"");
  imported.has("# [tables.numbered]");
  imported.has("hand it over with: DELETE FROM partman.part_config");
  site.sql("DELETE FROM partman.part_config");
  site.must({"ensure"});
  CHECK(site.must({"status", "--table", "dropped"}).says("2 ahead, of 1 day each"));
}

TEST_CASE("import keeps the table prefix, and leaves the password out") {
  if (!available(Backend::apache)) return;
  Site site{Backend::apache};
  site.sql("CREATE SCHEMA \"a.b\"");
  for (const auto* const name : {"p_events", "other", "\"a.b\".c"})
    hypertable(site, name, "timestamptz", "interval '1 day'");
  site.folder().write("ebbkeep.toml", fmt::format("[database]\ntable_prefix = 'p_'\nurl = '{}'\n",
                                                  replace_all(site.url(), "@", ":8675309@")));
  const auto imported = site.must({"import", "--json"});
  CHECK(imported.at("/tables") == R"(["events","public.other"])");
  CHECK(imported.at("/commented_out") == R"(["a.b.c"])");
  CHECK(imported.at("/toml").c_str() == Contains("table_prefix = \"p_\""));
  CHECK(imported.says("password_file"));
  CHECK_FALSE(imported.says("8675309"));
}
