#include <fmt/core.h>

#include "core/text/text.h"
#include "tests/bench/bench.h"
#include "tests/support/bystanders.h"

namespace ebbkeep::bench {
namespace {

using namespace test;

/// The application's longest transaction while ebbkeep converts where it can, fills an aggregate and purges.
void longest_wait(Backend backend) {
  if (!available(backend)) return;
  Bystanders bystanders(backend, {.old_rows = scaled(300'000), .durable = true});
  const std::string table = "[tables.events]\ntime_column = 'at'\nchunk_interval = '10 days'\n";
  const double seconds = timed([&] {
    bystanders.site().configure(table);
    bystanders.run({"ensure", "--online"});
    bystanders.site().configure(
        table +
        "retention = '30 days'\nkeep_where = 'kind = 6'\n"
        "[aggregates.daily]\nsource = 'events'\nbucket = '1 day'\ncolumns = { events = 'count(*)' }\n");
    bystanders.run({"ensure", "--fix"});
    bystanders.run({"purge", "--all"});
    bystanders.run({"refresh"});
  });
  const BystanderReport report = bystanders.finish();
  require(report.harm.empty(), join(report.harm, "; "));
  note("ebbkeep's work", fmt::format("{:.1f} s, beside {} transactions", seconds, report.transactions));
  compare("the application's longest wait", report.longest_wait, "the limit", 2, 1);
}

const Workload on_postgres{"bystander/postgres", [] { longest_wait(Backend::postgres); }};
const Workload on_timescale{"bystander/timescale", [] { longest_wait(Backend::timescale); }};
const Workload on_mysql{"bystander/mysql", [] { longest_wait(Backend::mysql); }};

}  // namespace
}  // namespace ebbkeep::bench
