#include "tests/support/late_rows.h"

#include <fmt/format.h>

#include "core/text/text.h"
#include "core/time/format.h"

namespace ebbkeep::test {

void declare_readings(Site& site, const std::string& more) {
  site.sql(fmt::format(
      "CREATE TABLE readings (device integer NOT NULL, at {} NOT NULL, "
      "value integer NOT NULL CHECK (value >= 0), note varchar(20) DEFAULT 'none', PRIMARY KEY (device, at))",
      site.mysql() ? "TIMESTAMP(6)" : "timestamptz"));
  site.configure(R"([tables.readings]
time_column = "at"
chunk_interval = "1 day"
compress_after = "7 days"
segmentby = "device"
orderby = "at DESC"
deferred_writes = true
conflict = ["device", "at"]
)" + more);
  site.must({"ensure"});
}

void fill_readings(Site& site, int days, int devices, int rows_each) {
  // One transaction, so that the compression job cannot get to a chunk first.
  const char* const compress =
      site.backend() == Backend::timescale ? "; SELECT compress_chunk(c, true) FROM show_chunks('readings') c" : "";
  site.sql(
      fmt::format("INSERT INTO readings SELECT d, '2024-01-01Z'::timestamptz + (day * 86400 + s) * interval '1 s', 0 "
                  "FROM generate_series(0, {} - 1) day, generate_series(1, {}) d, generate_series(0, {} - 1) s{}",
                  days, devices, rows_each, compress));
}

std::string reading(int device, int second, const std::string& rest) {
  const Instant at = std::chrono::sys_days{std::chrono::year{2024} / 1 / 1} + std::chrono::seconds{second};
  return fmt::format(R"({{"device":{},"at":"{}",{}}})", device, format_instant(at), rest);
}

std::string queue_table(const Site& site) {
  return site.mysql() ? "ebbkeep_deferredwrites" : "ebbkeep.deferredwrites";
}

void enqueue(Site& site, const std::vector<std::string>& rows, const std::string& table) {
  const Dialect dialect = site.mysql() ? Dialect::mysql : Dialect::postgres;
  std::vector<std::string> values;
  values.reserve(rows.size());
  for (const std::string& row : rows) {
    values.push_back(fmt::format("({}, '2001-01-01', {})", quote_text(dialect, table), quote_text(dialect, row)));
  }
  site.sql(fmt::format("INSERT INTO {} (tablename, targetdate, data) VALUES {}", queue_table(site), join(values)));
}

std::int64_t untidy_chunks(Site& site, const std::string& table) {
  if (site.backend() != Backend::timescale) return 0;
  return site.count(fmt::format(
      "timescaledb_information.chunks, format('%I.%I', chunk_schema, chunk_name) chunk WHERE hypertable_name = '{}' "
      "AND coalesce(range_end < now() - interval '7 days', true) AND "
      "(_timescaledb_functions.chunk_status(chunk::regclass) <> 1 OR pg_total_relation_size(chunk::regclass) > 65536 "
      "OR pg_relation_size(chunk::regclass) > 0)",
      table));
}

}  // namespace ebbkeep::test
