#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "daemon/service/log.h"
#include "daemon/service/metrics.h"
#include "daemon/service/run_task.h"
#include "drivers/diagnosis/overview.h"
#include "drivers/pause/pause.h"

namespace ebbkeep {

/// Turns reports into log lines and metrics. Used on the loop's thread only.
class Reporter {
 public:
  explicit Reporter(Metrics& metrics) : metrics_(metrics) {}

  /// Starts a configuration's series. Without patterns, it also forgets the names that the configuration lacks.
  void declare(const Config& config);
  /// Forgets every name that has no plan. Only a drift check knows which tables the patterns match.
  void keep_only(const std::vector<Plan>& plans);

  void sampled(const Config& config, const Catalog& catalog, const Overview& overview,
               const std::vector<Pause>& pauses);
  void checked(const DriftCheck& check);
  void drift_failed(const Config& config, const std::string& error);
  void finished(const Unit& unit, const TaskOutcome& outcome);
  /// A unit that is not the daemon's to run now.
  void left(const Unit& unit);
  /// The database answers, but ebbkeep cannot read its catalog: no table is being looked after.
  void locked_out(const Config& config);
  void clock_judged(const std::optional<Hold>& hold);
  /// Sets or clears what holds one piece of bulk work back.
  void held(const Unit& unit, const std::optional<Hold>& hold);

 private:
  void forget_unless(const std::function<bool(const std::string&)>& kept);
  void note_pauses(const Config& config, const std::vector<Pause>& pauses);
  void note_result(const Unit& unit, const std::optional<std::string>& error);
  void count_run(const Unit& unit, bool succeeded);
  void publish_state(const std::string& name);
  void publish_holds();
  void check_job(const std::string& name, const std::string& policy, const std::optional<NativeJob>& job,
                 const Server& server, std::vector<Notices::Notice>& notices);

  Metrics& metrics_;
  Notices notices_;
  std::map<std::string, State> planned_;
  std::set<std::string> unpurgeable_;
  std::map<Unit, std::string> holds_;  ///< Their reasons.
  bool paused_ = false;
};

}  // namespace ebbkeep
