#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tests/support/site.h"

namespace ebbkeep::test {

inline constexpr std::int64_t hour = 3600;
inline constexpr std::int64_t day = 24 * hour;

/// How the column `at` tells the time.
enum class Stamp { instant, zoneless, date, seconds, milliseconds, decimal };

struct Event {
  std::int64_t second = 0;  ///< Since 1970, on the column's own clock.
  std::optional<int> device;
  int value = 0;
};

/// The table `events (at, device, value)`, indexed by time, and a hypertable where the backend has them.
class Events {
 public:
  explicit Events(Site& site, Stamp stamp = Stamp::instant);

  /// The most recent midnight in UTC, by the database's clock.
  const std::int64_t today;

  /// Writes the configuration: the table's declaration with `table_keys`, then `aggregates`.
  void declare(const std::string& aggregates, const std::string& table_keys = "");
  /// Inserts as an application would, without telling ebbkeep.
  void insert(const std::vector<Event>& events);
  /// Inserts three rows on each day from `oldest` to `newest` days ago; one has no device.
  void fill(int oldest, int newest);
  [[nodiscard]] std::string json(const Event& event) const;

  /// SQL for a column of this kind in seconds since 1970.
  [[nodiscard]] std::string seconds(const std::string& column) const;
  /// The sum of an aggregate's `total` in the bucket that starts at a second; `NULL` when it has no such bucket.
  std::string total(const std::string& aggregate, std::int64_t bucket);
  /// The rows of an aggregate declared with `daily_sums`, and what a plain query of the table gives for them.
  std::string stored(const std::string& aggregate = "daily");
  std::string recomputed();

 private:
  [[nodiscard]] std::string text(std::int64_t second) const;

  Site& site_;
  Stamp stamp_;
};

/// Declares `daily (bucket, device, samples, total)` over `events`. More of its keys may follow.
std::string daily_sums(const std::string& start_offset = "3 days", const std::string& end_offset = "0 seconds");
/// Declares an aggregate with the same columns over `daily`.
std::string sums_of_daily(const std::string& name, const std::string& bucket);

/// Runs retention to its end, whoever does it on this backend.
void expire(Site& site, const std::string& table = "events");

/// `2026-03-01 12:00:00`
std::string wall_time(std::int64_t second);

/// Creates `daily` over `events` as a user would. `data` is `DATA` or `NO DATA`.
void create_continuous(Site& site, const std::string& bucket, const std::string& options, const std::string& data);

}  // namespace ebbkeep::test
