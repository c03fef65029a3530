#include "tests/support/twin_writers.h"

#include <array>
#include <random>

#include <fmt/core.h>

#include "core/text/text.h"

namespace ebbkeep::test {
namespace {

// $1 is the id of a row that may exist, and $2 a random number. Each connection has ids of its own.
constexpr std::array<std::string_view, 7> changes{
    "WITH new AS (INSERT INTO app.readings (id, at, device, value, note) "
    "VALUES ($1, '2024-01-29'::timestamptz + $2 * interval '1 ms', 1 + $2 % 50, $2 / 7.0, 'new') "
    "ON CONFLICT (id, at) DO NOTHING RETURNING id, at, device, value, note) INSERT INTO twin TABLE new",
    "UPDATE {} SET value = value + $2, note = 'changed' WHERE id = $1",
    "UPDATE {} SET id = -id - 840 * $2 WHERE id = $1",
    // A hypertable does not move a row between chunks, so this stays within the day.
    "UPDATE {} SET at = at + interval '1 microsecond' * (1 + $2 % 9) WHERE id = $1",
    "DELETE FROM {} WHERE id = $1 AND device > -$2",
    "INSERT INTO {} AS t (id, at, device, value, note) VALUES ($1, '2024-01-10', 1, $2, 'upsert') "
    "ON CONFLICT (id, at) DO UPDATE SET value = t.value + 1",
    "WITH gone AS (DELETE FROM {0} WHERE id = $1 AND at < '2024-01-29' RETURNING *) INSERT INTO {0} "
    "(id, at, device, value, note) SELECT id, '2024-01-03'::timestamptz + $2 * interval '1 s', device, value, note "
    "FROM gone ORDER BY at LIMIT 1"};

std::string prepare_all() {
  std::string sql;
  for (std::size_t kind = 0; kind < changes.size(); ++kind) {
    sql += fmt::format("PREPARE main{} (bigint, bigint) AS {}; PREPARE twin{} (bigint, bigint) AS {};", kind,
                       fmt::format(fmt::runtime(changes.at(kind)), "app.readings"), kind,
                       kind == 0 ? "SELECT" : fmt::format(fmt::runtime(changes.at(kind)), "twin"));
  }
  return sql;
}

}  // namespace

void create_readings(Site& site, std::int64_t rows) {
  site.sql(fmt::format(R"(
    CREATE SCHEMA app;
    CREATE TABLE app.devices (id integer PRIMARY KEY);
    INSERT INTO app.devices SELECT generate_series(1, 200);
    CREATE TABLE app.readings (id bigserial, at timestamptz NOT NULL, device integer NOT NULL, value float8, note text);
    INSERT INTO app.readings (at, device, value, note)
    SELECT '2024-01-01 00:00+00'::timestamptz + (i::bigint * 2419199 / {0}) * interval '1 s', 1 + i % 200, i / 3.0,
           repeat(md5(i::text), 2)
    FROM generate_series(1, {0}) AS i;
    ALTER TABLE app.readings ADD PRIMARY KEY (id, at), ADD FOREIGN KEY (device) REFERENCES app.devices;
    CREATE INDEX ON app.readings (at DESC))",
                       rows));
  site.sql("VACUUM ANALYZE app.readings");
}

std::string checksum(Site& site, const std::string& table) {
  return site.text("SELECT count(*), sum(hashtext(t::text)) FROM " + table + " t");
}

TwinWriters::TwinWriters(Site& site, int connections, unsigned seed, const std::string& role)
    : rows_(site.number("SELECT max(id) FROM app.readings")), pools_(connections) {
  site.sql(
      "CREATE TABLE twin AS SELECT id, at, device, value, note FROM app.readings; "
      "ALTER TABLE twin ADD PRIMARY KEY (id, at); GRANT ALL ON twin, app.devices TO PUBLIC");
  // Otherwise the kernel would write the twin out while the writers' waits are being timed.
  site.admin("CHECKPOINT");
  for (int lane = 0; lane < connections; ++lane) {
    threads_.emplace_back([this, lane, seed, db = site.connect(role)](const std::stop_token& stop) {
      write(stop, *db, lane, seed + static_cast<unsigned>(lane));
    });
  }
}

void TwinWriters::write(const std::stop_token& stop, Connection& db, int lane, unsigned seed) {
  std::mt19937_64 random(seed);
  const auto below = [&](std::int64_t limit) {
    return std::uniform_int_distribution<std::int64_t>(0, limit - 1)(random);
  };
  const bool prepared = lane % 2 == 0;
  if (prepared) db.run(prepare_all());
  while (!stop.stop_requested()) {
    const auto kind = static_cast<std::size_t>(below(changes.size()));
    const Parameters values{1 + lane + pools_ * below(rows_ / pools_), below(2'000'000)};
    const auto start = std::chrono::steady_clock::now();
    std::string error;
    try {
      // Transactions meet the table and the one that it references in either order.
      db.run(below(2) == 0 ? "BEGIN" : "BEGIN; SELECT FROM app.devices WHERE id = 1");
      if (prepared) {
        db.run(fmt::format("EXECUTE main{0} ({1}, {2}); EXECUTE twin{0} ({1}, {2})", kind, values[0].text(),
                           values[1].text()));
      } else {
        const std::string sql = replace_all(replace_all(changes.at(kind), "$1", "$1::bigint"), "$2", "$2::bigint");
        db.run(fmt::format(fmt::runtime(sql), "app.readings"), values);
        if (kind > 0) db.run(fmt::format(fmt::runtime(sql), "twin"), values);
      }
      db.run(below(10) == 0 ? "ROLLBACK" : "COMMIT");
      ++committed_;
    } catch (const DatabaseError& failure) {
      error = failure.what();
    }
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    {
      const std::lock_guard guard(mutex_);
      longest_ = std::max(longest_, taken.count());
      if (!error.empty()) return errors_.push_back(error);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds{2});
  }
}

bool TwinWriters::commits(int more) const {
  const int goal = committed_ + more;
  return eventually([&] { return committed_ >= goal; });
}

void TwinWriters::stop() {
  threads_.clear();
}

}  // namespace ebbkeep::test
