#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "tests/support/site.h"

namespace ebbkeep::test {

struct BystanderOptions {
  std::int64_t old_rows = 6000;  ///< Spread from 60 to 10 days ago, so that 3 in 5 are over 30 days old.
  bool subscriber = false;       ///< A logical subscriber of the table, on PostgreSQL.
  bool durable = false;          ///< As in ServerOptions.
};

/// What the bystanders went through. `harm` has a line for each error, lost change, bad backup or differing replica.
struct BystanderReport {
  std::vector<std::string> harm;
  double longest_wait = 0;  ///< In seconds, of one of the application's transactions.
  int transactions = 0;
};

/// A server of its own with the table `events (id, at, user_id, kind, n)`, keyed by id and time, and those who use it
/// while ebbkeep works:
/// - an application that inserts, reads and updates by a secondary index, at each isolation level;
/// - a reader that holds its transaction open for over a second at a time;
/// - an ordinary role that dumps the database again and again;
/// - a replica.
/// On PostgreSQL ebbkeep has a role of its own, a member of the owner's.
class Bystanders {
 public:
  explicit Bystanders(Backend backend, const BystanderOptions& options = {});

  [[nodiscard]] Site& site() { return site_; }
  /// Runs ebbkeep as Site::must does, and waits until the application has gone on after it.
  Outcome run(const std::vector<std::string>& arguments);
  /// Stops them, restores the last dump, and compares the table with what the application wrote and with the replica.
  BystanderReport finish();

 private:
  void write(const std::stop_token& stop, int lane);
  void read_slowly(const std::stop_token& stop);
  void back_up(const std::stop_token& stop);
  void check_copies();
  void check_backup();
  void note_harm(const std::string& who, const std::string& what);

  DatabaseServer server_;
  std::unique_ptr<DatabaseServer> replica_;
  Site site_;
  std::unique_ptr<Site> subscriber_;
  std::atomic<int> transactions_ = 0;
  std::mutex mutex_;  ///< Over the next three.
  BystanderReport report_;
  std::map<std::int64_t, std::int64_t> written_;  ///< The application's rows: `n` by id.
  std::string last_dump_;
  std::vector<std::jthread> threads_;
};

}  // namespace ebbkeep::test
