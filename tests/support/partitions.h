#pragma once

#include <cstdint>
#include <string>

#include <fmt/core.h>

#include "tests/support/site.h"

// What the tests of partitions share. Their table is `t`, and its time column `at`.
namespace ebbkeep::test {

/// `t (id, at, note)` with a generated id, the given key, an index on `at`, and rows spread evenly over `days` up to
/// now.
inline void create_log(Site& site, std::int64_t rows, int days, const std::string& key = "PRIMARY KEY (id)") {
  site.sql(fmt::format("CREATE TABLE t (id {}, at {}, note varchar(200), {}); CREATE INDEX t_at ON t (at)",
                       site.mysql() ? "bigint NOT NULL AUTO_INCREMENT" : "bigserial",
                       site.mysql() ? "datetime(6)" : "timestamptz", key));
  const std::string digits =
      "(SELECT 0 AS d UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 UNION SELECT 5 "
      "UNION SELECT 6 UNION SELECT 7 UNION SELECT 8 UNION SELECT 9)";
  const std::string numbers =
      site.mysql() ? fmt::format(
                         "(SELECT 1 + a.d + 10 * b.d + 100 * c.d + 1000 * e.d + 10000 * f.d AS n FROM {0} a, {0} b, "
                         "{0} c, {0} e, {0} f) s WHERE n <= {1}",
                         digits, rows)
                   : fmt::format("generate_series(1, {}) n", rows);
  const std::string age = fmt::format("({0} - n) * {1}.0 / {0}", rows, std::int64_t{days} * 86400);
  site.sql(fmt::format(
      "INSERT INTO t (at, note) SELECT {}, repeat('x', 150) FROM {} ORDER BY n",
      site.mysql() ? "now(6) - INTERVAL " + age + " SECOND" : "now() - " + age + " * interval '1 second'", numbers));
}

/// `t (id, at)`, partitioned by hand for today and each of the last `days` days, with one row in each: `id` days old.
inline void create_daily_partitions(Site& site, int days) {
  std::string partitions;
  std::string rows;
  for (int age = days; age >= 0; --age) {
    const auto day = [&](int offset) {
      return site.text(fmt::format("SELECT CAST(now() - INTERVAL '{}' DAY AS date)", age - offset));
    };
    const std::string_view comma = age == days ? "" : ",";
    partitions += site.mysql() ? fmt::format("{} PARTITION d{} VALUES LESS THAN ('{}')", comma, age, day(1))
                               : fmt::format("; CREATE TABLE t_{} PARTITION OF t FOR VALUES FROM ('{}') TO ('{}')", age,
                                             day(0), day(1));
    rows += fmt::format("{} ({}, '{} 23:59:59')", comma, age, day(0));
  }
  site.sql(site.mysql()
               ? "CREATE TABLE t (id bigint, at datetime, PRIMARY KEY (id, at)) PARTITION BY RANGE COLUMNS (at) (" +
                     partitions + ")"
               : "CREATE TABLE t (id bigint, at timestamptz, PRIMARY KEY (id, at)) PARTITION BY RANGE (at)" +
                     partitions);
  site.sql("INSERT INTO t VALUES" + rows);
}

/// Before PostgreSQL 15, a foreign key that cascades keeps a table from being partitioned.
inline std::string cascade_if_carried(Site& site) {
  return site.number("SHOW server_version_num") >= 150000 ? " ON DELETE CASCADE" : "";
}

inline void declare_partitions(Site& site, const std::string& keys = "", const std::string& interval = "1 day") {
  site.configure(fmt::format("[tables.t]\ntime_column = 'at'\n{}partition_interval = '{}'\n{}\n",
                             site.mysql() ? "time_zone = 'UTC'\n" : "", interval, keys));
}

/// With the catch-all.
inline std::int64_t partition_count(Site& site) {
  return site.count(site.mysql()
                        ? "information_schema.PARTITIONS WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = 't' AND "
                          "PARTITION_NAME IS NOT NULL"
                        : "pg_inherits WHERE inhparent = 't'::regclass");
}

inline std::int64_t catch_all_rows(Site& site) {
  if (site.mysql()) return site.count("t PARTITION (catch_all)");
  return site.count("t WHERE tableoid = (SELECT partdefid FROM pg_partitioned_table WHERE partrelid = 't'::regclass)");
}

/// The rows of a PostgreSQL table that lie outside their partition's bounds, where no query by key would find them.
inline std::int64_t misplaced_rows(Site& site) {
  std::int64_t rows = 0;
  if (site.mysql()) return rows;
  for (const Row& row :
       site.sql("SELECT format('(SELECT * FROM %s OFFSET 0) s WHERE (%s) IS FALSE', inhrelid::regclass, "
                "pg_get_partition_constraintdef(inhrelid)) FROM pg_inherits WHERE inhparent = 't'::regclass")
           .rows) {
    rows += site.count(row[0].text());
  }
  return rows;
}

}  // namespace ebbkeep::test
