#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "daemon/service/log.h"
#include "daemon/service/metrics.h"
#include "drivers/aggregates/aggregates.h"
#include "drivers/diagnosis/overview.h"
#include "drivers/ensure/ensure.h"
#include "drivers/queue/drain.h"
#include "drivers/retention/purge.h"

namespace ebbkeep {

/// Turns reports into log lines and metrics. Used on the loop's thread only.
class Reporter {
 public:
  explicit Reporter(Metrics& metrics) : metrics_(metrics) {}

  /// Forgets what it knows about names that the configuration lacks.
  void declare(const Config& config);

  void sampled(const Config& config, const Catalog& catalog, const Overview& overview);
  void ensured(const EnsureReport& report);
  void purged(const std::string& table, const PurgeReport& report);
  void drained(const std::string& table, const DrainReport& report);
  void refreshed(const std::string& aggregate, const RefreshReport& report);
  /// A run that ended without a report.
  void failed(const std::string& task, const std::string& name, const std::string& error);
  void drift_failed(const Config& config, const std::string& error);
  /// The database answers, but ebbkeep cannot read its catalog: no table is being looked after.
  void locked_out(const Config& config);
  /// A table whose purge is not the daemon's to run now.
  void not_purged(const std::string& table);
  /// Sets or clears what holds one piece of bulk work back.
  void held(const std::string& task, const std::string& name, const std::optional<Hold>& hold);

 private:
  void finished(const std::string& task, const std::string& name, const std::optional<std::string>& error);
  void count_run(const std::string& task, const std::string& name, bool succeeded);
  void publish_state(const std::string& name);
  void publish_holds();
  void check_job(const std::string& name, const std::string& policy, const std::optional<NativeJob>& job,
                 const Server& server, std::vector<Notices::Notice>& notices);

  Metrics& metrics_;
  Notices notices_;
  std::map<std::string, State> planned_;
  std::set<std::string> unpurgeable_;
  std::map<std::pair<std::string, std::string>, std::string> holds_;  ///< Reasons, by task and name.
};

}  // namespace ebbkeep
