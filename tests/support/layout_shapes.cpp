#include "tests/support/layout_shapes.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "core/model/layout.h"

namespace ebbkeep::test {
namespace {

struct Recipe {
  std::string columns;
  std::string values;  ///< Of row `i`, at the time `at`, with the random numbers `a`, `b` and `c`.
  std::string indexes;
  double days = 0;
  std::string toml;
};

Recipe requests(const std::string& token) {
  return {
      "id bigint, action_time timestamptz NOT NULL, tokenid integer, urlid integer, method text, "
      "status smallint, millis real, params text",
      fmt::format("i, at, {}, floor(60 * b * b), (ARRAY['GET', 'GET', 'POST'])[1 + floor(60 * b * b)::int % 3], "
                  "CASE WHEN c < 0.97 THEN 200 ELSE 404 END, round(200 * c * c), 'page=' || floor(20 * c)",
                  token),
      "ALTER TABLE log ADD PRIMARY KEY (id, action_time); CREATE INDEX ON log (tokenid, action_time); "
      "CREATE INDEX ON log (urlid, method)",
      90, "time_column = \"action_time\"\nchunk_interval = \"14 days\"\n"};
}

Recipe recipe(Shape shape, double density) {
  switch (shape) {
    case Shape::change_log:
      return {
          "id bigint, changed_at timestamptz NOT NULL, entity text, itemid bigint, op text, userid integer, changes "
          "jsonb",
          fmt::format("i, at, 'entity_' || floor(a * {0})::int % 12, floor(a * {0}), "
                      "CASE WHEN b < 0.9 THEN 'update' ELSE 'insert' END, floor(40 * b * b), "
                      "jsonb_build_object('status', jsonb_build_object('old', floor(5 * c), 'new', floor(5 * c) + 1))",
                      240'000 * density),
          "ALTER TABLE log ADD PRIMARY KEY (id, changed_at); CREATE INDEX ON log (entity, itemid, changed_at DESC)", 30,
          "time_column = \"changed_at\"\nchunk_interval = \"7 days\"\n"};
    case Shape::few_callers:
      return requests(fmt::format("floor(a * {})", std::max(3.0, 12 * density)));
    case Shape::many_callers:
      return requests("i / 20 + floor(a * 50)");
    case Shape::sensors:
      return {
          "device integer NOT NULL, ms bigint NOT NULL, temperature numeric(5, 1), humidity float8, alarm boolean",
          fmt::format(
              "i % {}, floor(date_part('epoch', at)) * 1000, 20 + 5 * sin(i / 1e5) + a, round(40 + 10 * b), c < 0.01",
              std::llround(200 * density)),
          "ALTER TABLE log ADD PRIMARY KEY (device, ms)", 20,
          "time_column = \"ms\"\ntime_unit = \"ms\"\nchunk_interval = \"1 day\"\n"};
    case Shape::tenants:
      break;
  }
  return {
      "at timestamp NOT NULL, tenant integer, kind text, trace uuid, amount numeric",
      fmt::format(
          "'2024-01-04'::timestamp + sqrt(date_part('epoch', at - '2024-01-04') / 86400 * 60) * interval '1 day', "
          "floor(exp(a * ln({}))), 'kind_' || floor(8 * b * b), md5((i / 4)::text)::uuid, round((100 * c)::numeric, 2)",
          20'000 * density),
      "CREATE INDEX ON log (tenant, at)", 60, "time_column = \"at\"\nchunk_interval = \"5 days\"\n"};
}

}  // namespace

std::string create_shape(Site& site, Shape shape, double density, double span) {
  const Recipe chosen = recipe(shape, density);
  const std::int64_t rows = std::llround(2e6 * density * span);
  site.sql(
      fmt::format("CREATE TABLE log ({}); SELECT setseed(0.5); INSERT INTO log SELECT {} FROM ("
                  "SELECT i, '2024-01-04 00:00+00'::timestamptz + round((i - 1) * {}::float8) * interval '1 ms' AS at, "
                  "random() AS a, random() AS b, random() AS c FROM generate_series(1, {}) AS i) source; {}",
                  chosen.columns, chosen.values, chosen.days * span * 86'400'000 / static_cast<double>(rows), rows,
                  chosen.indexes));
  return "[tables.log]\n" + chosen.toml;
}

WholeCompression compress_whole(Site& site, const std::string& segmentby, const std::string& orderby) {
  const auto db = site.connect();
  const Transaction undone(*db);
  db->run(
      fmt::format("ALTER TABLE log SET (timescaledb.compress, timescaledb.compress_segmentby = {}, "
                  "timescaledb.compress_orderby = {})",
                  db->literal(segmentby), db->literal(orderby)));
  const auto start = std::chrono::steady_clock::now();
  db->run("SELECT compress_chunk(chunk) FROM show_chunks('log') AS chunk");
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  const Row sizes = db->rows(
                          "SELECT before_compression_total_bytes, after_compression_total_bytes FROM "
                          "hypertable_compression_stats('log')")
                        .at(0);
  return {.ratio = sizes[0].real() / sizes[1].real(), .bytes = sizes[1].integer(), .seconds = taken.count()};
}

std::string find_layout(const Outcome& advice, const std::string& segmentby) {
  for (std::size_t i = 0; i < advice.size("/layouts"); ++i) {
    std::string pointer = fmt::format("/layouts/{}", i);
    if (std::ranges::is_permutation(parse_columns(advice.at(pointer + "/segmentby")), parse_columns(segmentby))) {
      return pointer;
    }
  }
  throw std::runtime_error("advise did not measure (" + segmentby + "): " + advice.out);
}

}  // namespace ebbkeep::test
