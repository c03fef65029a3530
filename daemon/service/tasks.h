#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "core/schedule/schedule.h"
#include "daemon/service/dispatcher.h"
#include "daemon/service/reporter.h"
#include "drivers/timescale/native_job.h"

namespace ebbkeep {

/// Carries out the decisions of core/schedule when a timer fires or a run ends. Lives on the loop's thread.
class Tasks {
 public:
  /// `on_status` hears how the database is, in a few words, whenever that changes.
  Tasks(const Loop& loop, Metrics& metrics, std::function<void(const std::string&)> on_status);

  /// Swaps the configuration, stops work that it outdates, and runs every task once.
  void configure(const Config& config);
  void run(Task task);
  /// Ends all work, and gives the retention jobs back to TimescaleDB's scheduler.
  void stop();

 private:
  enum class Health { unknown, down, locked_out, standby, restoring, clock_ahead, working };
  using SurveyPtr = std::shared_ptr<const Survey>;

  void adopt(const Config& config);
  void run_all();
  void sample();
  void note_pauses(const std::vector<Pause>& pauses);
  void note_job_troubles(const std::vector<std::string>& troubles);
  void start_drift_check();
  void estimate();
  /// Reads the database, then starts the units that are wanted.
  void survey();
  void carry_out(const std::set<Unit>& wanted, const SurveyPtr& survey);
  void start(const Unit& unit, const SurveyPtr& survey);
  void finish(const Unit& unit, const TaskOutcome& outcome);
  /// Keeps a watch on the native jobs of the catalog's tables, if any can have one.
  void watch(const Catalog& catalog);
  void start_watch();
  void again(const Unit& unit, Duration rest);

  /// Takes in how a task that only reads ended, which is what tells whether the database is there.
  void note_reading(const std::string& topic, const TaskOutcome& outcome);
  void lock_out(const std::string& reason);
  void note_server(const Server& server, const std::optional<Hold>& clock_hold);
  void set_health(Health health, const std::string& status);

  Loop loop_;
  Metrics& metrics_;
  Reporter reporter_;
  Notices notices_;
  std::function<void(const std::string&)> on_status_;
  std::shared_ptr<const Config> loaded_;
  std::shared_ptr<const Config> config_;  ///< The same, with the tables that its patterns match.
  std::shared_ptr<ClockWatch> clock_;
  Health health_ = Health::unknown;
  Duration reconnect_pause_{};
  bool reconnecting_ = false;
  bool ensured_ = false;  ///< A drift check has finished since the configuration, the database or a pause changed.
  bool drift_wanted_ = false;
  std::atomic<bool> holds_jobs_ = false;  ///< Retention jobs may be postponed. The thread that samples sets it.
  bool jobs_reviewed_ = false;            ///< Since the tables last changed, other tables' jobs have been rescheduled.
  std::vector<QualifiedName> paused_;
  std::int64_t samples_ = 0;
  std::set<std::string> caught_up_;  ///< Tables that had no backlog when last measured.
  WatchedTables watched_;
  std::set<Unit> wanted_;
  Agenda agenda_;
  std::map<std::string, std::shared_ptr<PurgeCursor>> cursors_;
  Dispatcher dispatcher_;
};

}  // namespace ebbkeep
