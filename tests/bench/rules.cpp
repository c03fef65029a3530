// `purge --all` by rules and with dependents, and the costs that must not grow with what is kept.
#include <fmt/core.h>

#include "tests/bench/bench.h"
#include "tests/support/purging.h"

namespace ebbkeep::bench {
namespace {

using namespace test;

std::string analyze(const Site& site, const std::string& table) {
  return (site.mysql() ? "ANALYZE TABLE " : "VACUUM ANALYZE ") + table;
}

/// `t`, with rows from the last 60 days, none of them within an hour of a whole number of days.
void load(Site& site, std::int64_t rows, const std::string& more_columns = "") {
  site.sql(fmt::format("CREATE TABLE t (id bigint PRIMARY KEY, at {} NOT NULL, level int, payload text{})",
                       instant_type(site), more_columns));
  const std::string days = fmt::format("(({0} - n) * 60.0 / {0})", rows);
  site.sql(fmt::format(
      "INSERT INTO t (id, at, level, payload) SELECT n, {}, n % 4, repeat('x', 64) FROM {} ORDER BY n; CREATE INDEX "
      "by_time ON t (at)",
      ago(site, fmt::format("floor({0}) * 86400 + 3600 + ({0} - floor({0})) * 79200", days)), series(site, rows)));
  site.sql(analyze(site, "t"));
}

/// Compares a purge under `keys` with the statements, each on what `prepare` makes.
void against_deletes(Backend backend, const std::string& keys,
                     const std::function<std::vector<std::string>(Site&)>& prepare) {
  std::vector<std::int64_t> left;
  const auto contender = [&](bool ours) {
    Site site(server(backend), backend);
    const std::vector<std::string> statements = prepare(site);
    site.configure(keeps_30_days("t", keys));
    site.must({"ensure"});
    site.admin(site.mysql() ? "FLUSH TABLES t FOR EXPORT; UNLOCK TABLES" : "CHECKPOINT");
    const double seconds = timed([&] {
      if (ours) return void(site.must({"purge", "--all"}));
      for (const std::string& sql : statements) site.sql(sql);
    });
    left.push_back(site.count("t"));
    require(left.back() == left.front(), "the same rows are left");
    return seconds;
  };
  const std::vector<double> seconds = in_turns(3, {[&] { return contender(true); }, [&] { return contender(false); }});
  compare("purge --all", seconds[0], "unbatched DELETEs", seconds[1], 0.8);
}

const std::string three_rules =
    "rules = [{ where = 'level = 0', retention = '7 days' }, { where = 'level = 1', retention = '45 days' }, { where = "
    "'level = 2', retention = 'forever' }]";

void rules(Backend backend) {
  against_deletes(backend, three_rules, [](Site& site) {
    load(site, scaled(site.mysql() ? 1'000'000 : 2'000'000));
    const auto older = [&](int level, int days) {
      return fmt::format("DELETE FROM t WHERE level = {} AND at < {}", level, days_ago(site, days));
    };
    return std::vector{older(0, 7), older(1, 45), older(3, 30)};
  });
}

void dependents(Backend backend) {
  against_deletes(backend, "delete_with = ['step', 'context']", [](Site& site) {
    const std::int64_t jobs = scaled(100'000);
    load(site, jobs);
    site.sql(
        fmt::format("CREATE TABLE step (id bigint PRIMARY KEY, up bigint); INSERT INTO step SELECT n, ceil(n / 3.0) "
                    "FROM {} ORDER BY n;"
                    "CREATE TABLE context (id bigint PRIMARY KEY, body text); INSERT INTO context SELECT id, "
                    "repeat('x', 200) FROM step;"
                    "CREATE INDEX by_job ON step (up); ALTER TABLE step ADD FOREIGN KEY (up) REFERENCES t (id); ALTER "
                    "TABLE context ADD FOREIGN KEY (id) REFERENCES step (id)",
                    series(site, 3 * jobs)));
    for (const char* table : {"step", "context"}) site.sql(analyze(site, table));
    const std::string old = "t WHERE at < " + days_ago(site, 30);
    const auto remove = [&](const std::string& table) {
      return site.mysql() ? fmt::format("DELETE {0} FROM {0}", table) : "DELETE FROM " + table;
    };
    return std::vector{
        remove("context") + " WHERE id IN (SELECT id FROM step WHERE up IN (SELECT id FROM " + old + "))",
        remove("step") + " WHERE up IN (SELECT id FROM " + old + ")", "DELETE FROM " + old};
  });
}

/// Times a command on a small and on a ten times larger case. `flat`: the work is the same in both.
void at_two_sizes(Backend backend, const std::string& what, std::int64_t large, bool flat,
                  const std::vector<std::string>& command, const std::function<void(Site&, std::int64_t)>& prepare) {
  std::vector<double> seconds;
  for (const std::int64_t size : {large / 10, large}) {
    Site site(server(backend), backend);
    prepare(site, size);
    site.must({"ensure"});
    seconds.push_back(timed([&] { site.must(command); }));
  }
  compare(what, seconds[1], flat ? "a tenth of the size" : "ten times a tenth", seconds[0] * (flat ? 1 : 10), 0.5);
}

void scaling(Backend backend) {
  at_two_sizes(backend, "nothing to do, by rules", scaled(2'000'000), true, {"purge"},
               [](Site& site, std::int64_t rows) {
                 load(site, rows);
                 site.configure(keeps_30_days("t", three_rules));
                 site.must({"purge", "--all"});
               });
  at_two_sizes(backend, "nothing to do, key (item, at)", scaled(2'000'000), true, {"purge"},
               [](Site& site, std::int64_t rows) {
                 site.sql(
                     fmt::format("CREATE TABLE t (item int, at {}, payload text, PRIMARY KEY (item, at)); INSERT INTO "
                                 "t SELECT n % 500, {}, repeat('x', 64) FROM {}",
                                 instant_type(site), ago(site, "n"), series(site, rows)));
                 site.sql(analyze(site, "t"));
                 site.configure(keeps_30_days("t"));
               });
  at_two_sizes(backend, "a pinned chain", 30'000, false, {"purge", "--all"}, [](Site& site, std::int64_t rows) {
    create_aged(site, "t", rows, 1, ", up bigint");
    site.sql(
        "UPDATE t SET up = nullif(id - 1, 0); CREATE INDEX by_up ON t (up); ALTER TABLE t ADD FOREIGN KEY (up) "
        "REFERENCES t (id)");
    site.configure(keeps_30_days("t"));
  });
  at_two_sizes(backend, "200 foreign keys", 200, false, {"purge", "--all"}, [](Site& site, std::int64_t keys) {
    create_aged(site, "t", 5000, 1);
    for (std::int64_t key = 0; key < keys; ++key)
      site.sql(
          fmt::format("CREATE TABLE c{0} (id bigint PRIMARY KEY, FOREIGN KEY (id) REFERENCES t (id)); INSERT INTO c{0} "
                      "VALUES ({0} + 1)",
                      key));
    site.configure(keeps_30_days("t"));
  });
  if (backend == Backend::mysql) return;
  at_two_sizes(
      backend, "dropping 1,500 partitions", 1500, false, {"purge", "--all"}, [](Site& site, std::int64_t partitions) {
        site.sql("CREATE TABLE t (at date) PARTITION BY RANGE (at)");
        for (std::int64_t n = 0; n < partitions; ++n)
          site.sql(fmt::format(
              "CREATE TABLE p{0} PARTITION OF t FOR VALUES FROM (date '2001-01-01' + {0}) TO (date '2001-01-02' + {0})",
              n));
        site.configure(keeps_30_days("t", "drop_partitions = true"));
      });
}

const Workload workloads[] = {
    {"rules/postgres/periods", [] { rules(Backend::postgres); }},
    {"rules/postgres/dependents", [] { dependents(Backend::postgres); }},
    {"rules/postgres/scaling", [] { scaling(Backend::postgres); }},
    {"rules/mysql/periods", [] { rules(Backend::mysql); }},
    {"rules/mysql/dependents", [] { dependents(Backend::mysql); }},
    {"rules/mysql/scaling", [] { scaling(Backend::mysql); }},
};

}  // namespace
}  // namespace ebbkeep::bench
