#include "tests/support/aging.h"

#include <fmt/core.h>

#include "config/load.h"
#include "drivers/catalog/inspect.h"

namespace ebbkeep::test {

std::vector<Backend> engines() {
  return {Backend::postgres, Backend::mysql};
}

std::string series(const Site& site, std::int64_t count) {
  if (!site.mysql()) return fmt::format("generate_series(1, {}::bigint) s (n)", count);
  std::string digit = "SELECT 0 AS d";
  for (int d = 1; d < 10; ++d) digit += fmt::format(" UNION ALL SELECT {}", d);
  std::string sum = "1 + d1.d";
  std::string digits = fmt::format("({}) d1", digit);
  for (std::int64_t place = 10; place < count; place *= 10) {
    sum += fmt::format(" + {0} * d{0}.d", place);
    digits += fmt::format(", ({}) d{}", digit, place);
  }
  return fmt::format("(SELECT {0} AS n FROM {1} WHERE {0} <= {2}) s", sum, digits, count);
}

std::string ago(const Site& site, const std::string& seconds) {
  return site.mysql() ? "(NOW(6) - INTERVAL (" + seconds + ") SECOND)"
                      : "(now() - (" + seconds + ") * interval '1 second')";
}

std::string days_ago(const Site& site, int days) {
  return ago(site, std::to_string(days * day));
}

std::string instant_type(const Site& site) {
  return site.mysql() ? "TIMESTAMP(6)" : "timestamptz";
}

void fill_aged(Site& site, const std::string& table, std::int64_t old, std::int64_t fresh) {
  const std::string age = fmt::format("CASE WHEN n <= {} THEN {} - n * {}.0 / {} ELSE {} - (n - {}) * {}.0 / {} END",
                                      old, 50 * day, 10 * day, old + 1, day, old, day, fresh + 1);
  site.sql(fmt::format("INSERT INTO {} (id, at) SELECT n, {} FROM {} ORDER BY n", table, ago(site, age),
                       series(site, old + fresh)));
}

void create_aged(Site& site, const std::string& table, std::int64_t old, std::int64_t fresh, const std::string& more) {
  site.sql(fmt::format("CREATE TABLE {} (id bigint PRIMARY KEY, at {} NULL{})", table, instant_type(site), more));
  fill_aged(site, table, old, fresh);
}

std::string keeps_30_days(const std::string& table, const std::string& more) {
  return "[tables.'" + table + "']\ntime_column = 'at'\nretention = '30 days'\n" + more + "\n";
}

Purger::Purger(const Site& site)
    : config_(load_config({.file = site.config_file()}).config),
      db_(connect(config_.database, config_.limits.lock_timeout, {})),
      session_{*db_, config_, {}} {}

PurgeReport Purger::run(const PurgeOptions& options) {
  const Catalog catalog = inspect(session_);
  return purge(session_, catalog, *catalog.table("t"), cursor_, options);
}

Backlog Purger::backlog() {
  return measure_backlog(session_, inspect(session_, "t")).at(0);
}

}  // namespace ebbkeep::test
