#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/diagnosis/findings.h"
#include "drivers/db/session.h"
#include "drivers/diagnosis/discovery.h"
#include "drivers/pause/pause.h"
#include "drivers/queue/queue.h"
#include "drivers/retention/schema_survey.h"

namespace ebbkeep::diagnosis {

/// The object of a finding that concerns no single table.
inline constexpr auto whole_database = "database";

/// One run of `doctor`.
class Examination {
 public:
  explicit Examination(Session& session);

  Findings run();

 private:
  void add(Seriousness severity, std::string check, std::string object, Problem problem);
  void attempt(std::string_view topic, void (Examination::*check)());
  void add_blocker(Seriousness severity, const std::string& object, const Problem& problem);
  [[nodiscard]] bool configured() const;
  /// The declared name of a table, or the one that would declare it.
  [[nodiscard]] std::string name_of(const QualifiedName& table) const;
  [[nodiscard]] bool disabled(const std::string& name) const;

  // Whether the declarations fit the database: coverage.cpp.
  void patterns();
  void plan();
  /// Declared or recorded tables that do not exist.
  void missing_tables();
  void report_undeclared(const DiscoveredTable& discovered);
  /// Reports what is not declared, and adds what is managed all the same to the later checks.
  void undeclared();
  /// What blocks an undeclared aggregate, such as a refresh window that reaches rows which a native job has dropped.
  void undeclared_views();

  // Whether the work is getting done: health.cpp.
  void pauses();
  [[nodiscard]] bool paused(const Table& table) const;
  void jobs_and_indexes();
  [[nodiscard]] std::string catch_up(const Table& table) const;
  void pins(const Table& table);
  void clock();
  void backlog();
  void partitions();
  void storage();
  void queue(const QueueCounts& counts);
  void queues();
  void views();
  void staged_files();
  void last_runs();
  void replicas();

  // Space that deleting does not free: space.cpp.
  void reclaimable();
  void old_tables();
  void large_objects();
  void snapshots();

  Session& given_;
  Config config_;  ///< The given one, with the undeclared tables that something manages. `catalog_` has those too.
  Session session_;
  Catalog catalog_;
  retention::SchemaSurvey survey_;
  std::vector<Pause> pauses_;
  Findings findings_;
};

}  // namespace ebbkeep::diagnosis
