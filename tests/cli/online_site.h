#pragma once

#include <set>
#include <sstream>
#include <string>

#include "core/text/text.h"
#include "tests/support/site.h"
#include "tests/support/twin_writers.h"

namespace ebbkeep::test {

inline const std::vector<std::string> ensure_online{"ensure", "--online"};
inline const std::string declared_readings =
    "[tables.app.readings]\ntime_column = \"at\"\nchunk_interval = \"7 days\"\n";

inline bool is_hypertable(Site& site, const std::string& name = "readings") {
  return !site.sql("SELECT FROM timescaledb_information.hypertables WHERE hypertable_name = $1", {name}).rows.empty();
}

/// The lines of pg_dump's account of schema `app`, without what TimescaleDB adds to every hypertable. They are sorted,
/// as their order depends on the objects' age.
inline std::string schema_of(Site& site) {
  std::istringstream lines(must_run({{postgres_program("pg_dump"), "--schema-only", "--schema=app", site.url()}}).out);
  std::multiset<std::string> kept;
  for (std::string line; std::getline(lines, line);) {
    const bool noise = line.empty() || line.starts_with("--") || line.starts_with("\\");
    if (!noise && line.find("ts_insert_blocker") == std::string::npos) kept.insert(line);
  }
  return join({kept.begin(), kept.end()}, "\n");
}

/// How the schema differs from an earlier account; empty when it does not.
inline std::string schema_changes(Site& site, const std::string& before) {
  return run_program({{"diff", site.folder().write("before.sql", before), "-"}, schema_of(site)}).out;
}

/// Everything that a conversion can leave behind, counted.
inline std::int64_t traces(Site& site) {
  return site.count("pg_namespace WHERE nspname LIKE 'ebbkeep\\_%'") +
         site.count("pg_class WHERE relname LIKE '%ebbkeep\\_%'") +
         site.count("pg_trigger WHERE tgname = 'ebbkeep_capture'") + site.count("ebbkeep.conversions") +
         site.count("ebbkeep.tables WHERE converting");
}

}  // namespace ebbkeep::test
