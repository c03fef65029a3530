#pragma once

#include <atomic>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "tests/support/site.h"

namespace ebbkeep::test {

/// Creates `app.devices`, and `app.readings` with a key, a time index, a foreign key and 28 days of rows.
void create_readings(Site& site, std::int64_t rows);
/// A count and a hash of a table's rows.
std::string checksum(Site& site, const std::string& table);

/// An application that makes every change to `app.readings` and to a copy, `twin`, in one transaction: inserts,
/// upserts, updates of values, keys and times, and deletes, with prepared statements and without.
class TwinWriters {
 public:
  TwinWriters(Site& site, int connections, unsigned seed, const std::string& role = "");

  /// Waits until it has committed that many more transactions.
  [[nodiscard]] bool commits(int more) const;
  void stop();

  // Once stopped.
  [[nodiscard]] const std::vector<std::string>& errors() const { return errors_; }
  [[nodiscard]] double longest_seconds() const { return longest_; }
  [[nodiscard]] int committed() const { return committed_; }

 private:
  void write(const std::stop_token& stop, Connection& db, int lane, unsigned seed);

  std::int64_t rows_;
  int pools_;
  std::atomic<int> committed_ = 0;
  std::mutex mutex_;
  std::vector<std::string> errors_;
  double longest_ = 0;
  std::vector<std::jthread> threads_;
};

}  // namespace ebbkeep::test
