#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include "daemon/service/dispatcher.h"
#include "daemon/service/reporter.h"

namespace ebbkeep {

enum class Task { sample, drift, retention, drain, refresh };

/// What the daemon does when a timer fires. Lives on the loop's thread.
class Tasks {
 public:
  /// `on_status` hears how the database is, in a few words, whenever that changes.
  Tasks(const Loop& loop, Metrics& metrics, std::function<void(const std::string&)> on_status);

  /// Swaps the configuration, stops work that it outdates, and runs every task once.
  void configure(const Config& config);
  void run(Task task);

 private:
  enum class Health { unknown, down, locked_out, standby, restoring, working };
  using CatalogPtr = std::shared_ptr<const Catalog>;

  void run_all();
  void sample();
  void check_drift();
  /// Reads the catalog, then starts the units that are wanted.
  void survey();
  void start_wanted(const CatalogPtr& catalog, const std::set<Unit>& wanted,
                    const std::vector<AggregateStatus>& aggregates);
  void purge_table(const CatalogPtr& catalog, const Table& table);
  void drain_table(const CatalogPtr& catalog, const Table& table);
  void refresh_aggregate(const CatalogPtr& catalog, const std::string& name);
  void start_native_job(const Server& server, const std::string& name, const std::string& policy,
                        const std::optional<NativeJob>& job);

  void start_heavy(const Unit& unit, Dispatcher::Work work);
  void again(const Unit& unit, Duration rest);
  /// Takes in how light work ended, which is what tells whether the database is there.
  void note_ending(const std::string& topic, const Ending& ending);
  void lock_out(const std::string& reason);
  void note_server(const Server& server);
  void set_health(Health health, const std::string& status);

  Loop loop_;
  Metrics& metrics_;
  Reporter reporter_;
  Notices notices_;
  std::function<void(const std::string&)> on_status_;
  std::shared_ptr<const Config> config_;
  Health health_ = Health::unknown;
  Duration reconnect_pause_{};
  bool reconnecting_ = false;
  bool ensured_ = false;  ///< A drift check has finished since the configuration or the database changed.
  std::set<Unit> wanted_;
  std::set<Unit> resting_;
  std::map<std::string, std::shared_ptr<PurgeCursor>> cursors_;
  Dispatcher dispatcher_;
};

}  // namespace ebbkeep
