// While ebbkeep installs itself and does each of its jobs, those who share the database notice nothing.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include "core/text/text.h"
#include "tests/support/aging.h"
#include "tests/support/archives.h"
#include "tests/support/bystanders.h"
#include "tests/support/late_rows.h"

namespace ebbkeep::test {
namespace {

void check_unharmed(Bystanders& bystanders) {
  const BystanderReport report = bystanders.finish();
  CHECK(join(report.harm, "\n") == "");
  CHECK(report.transactions >= 6);
}

void do_each_job(Backend backend) {
  if (!available(backend)) return;
  Bystanders bystanders(backend, {.subscriber = backend == Backend::postgres});
  Site& site = bystanders.site();
  const std::string table = "[tables.events]\ntime_column = 'at'\ndeferred_writes = true\nconflict = ['id', 'at']\n";
  const std::string chunks = "chunk_interval = '10 days'\n";
  const std::string daily =
      "[aggregates.daily]\nsource = 'events'\nbucket = '1 day'\ncolumns = { events = 'count(*)' }\n";
  const bool hypertable = backend == Backend::timescale || backend == Backend::apache;

  site.configure(table + chunks);
  bystanders.run(hypertable ? std::vector<std::string>{"ensure", "--online"} : std::vector<std::string>{"ensure"});
  if (hypertable) {
    CHECK(site.count("timescaledb_information.hypertables WHERE hypertable_name = 'events'") == 1);
    bystanders.run({"cleanup", "events"});
  }

  // With keep_where, ebbkeep deletes the rows itself on every backend.
  site.configure(table + chunks + "retention = '30 days'\nkeep_where = 'kind = 6'\n" + daily);
  bystanders.run({"ensure", "--fix"});
  // A run gives way to the application, and leaves the rows that it holds for the next.
  CHECK(eventually([&] {
    const Outcome purge = bystanders.run({"purge", "--all"});
    const std::int64_t left = site.count("events WHERE kind <> 6 AND at < " + days_ago(site, 31));
    if (left > 0) MESSAGE(left, " left: ", purge.out, purge.err);
    return left == 0;
  }));

  const std::string at = site.text("SELECT " + days_ago(site, 15));
  std::vector<std::string> late;
  for (int id = 1; id <= 200; ++id)
    late.push_back(fmt::format(R"({{"id":{},"at":"{}","user_id":500,"kind":0}})", 1'000'000 + id, at));
  if (!site.mysql()) {
    site.admin(
        fmt::format("GRANT INSERT ON {0} TO {1}; GRANT USAGE ON {0}_id_seq TO {1}", queue_table(site), site.user()));
  }
  enqueue(site, late, "events");
  bystanders.run({"drain"});
  CHECK(site.count("events WHERE user_id = 500") == 200);
  bystanders.run({"refresh"});
  CHECK(site.number("SELECT max(events) FROM daily") > 200);

  site.configure(table + chunks + "retention = '25 days'\n" + to_folder(site) + "\n" + daily);
  bystanders.run({"ensure", "--fix"});
  // The application keeps changing the old rows of the first users, and a row is archived only as it was exported.
  CHECK(eventually([&] {
    site.ebbkeep({"purge", "--all"});
    return site.count("events WHERE user_id > 30 AND at < " + days_ago(site, hypertable ? 36 : 27)) == 0;
  }));
  bystanders.run({"restore", "events", "--verify"});
  check_unharmed(bystanders);
}

}  // namespace

TEST_CASE("bystanders: PostgreSQL") {
  do_each_job(Backend::postgres);
}

TEST_CASE("bystanders: TimescaleDB") {
  do_each_job(Backend::timescale);
}

TEST_CASE("bystanders: TimescaleDB's Apache edition") {
  do_each_job(Backend::apache);
}

TEST_CASE("bystanders: MySQL") {
  do_each_job(Backend::mysql);
}

}  // namespace ebbkeep::test
