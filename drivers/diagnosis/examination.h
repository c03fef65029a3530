#pragma once

#include <string>
#include <string_view>

#include "core/diagnosis/findings.h"
#include "drivers/db/session.h"
#include "drivers/diagnosis/discovery.h"
#include "drivers/queue/queue.h"

namespace ebbkeep::diagnosis {

/// The object of a finding that concerns no single table.
inline constexpr auto whole_database = "database";

/// A message of the form `fact; remedy`.
Problem split(const std::string& message);

/// One run of `doctor`.
class Examination {
 public:
  explicit Examination(Session& session);

  Findings run();

 private:
  void add(Gravity severity, std::string check, std::string object, Problem problem);
  void attempt(std::string_view topic, void (Examination::*check)());
  void add_blocker(Gravity severity, const std::string& object, const Problem& problem);
  [[nodiscard]] bool configured() const;

  // Whether the declarations fit the database: coverage.cpp.
  void plan();
  void report_undeclared(const DiscoveredTable& discovered);
  /// Reports what is not declared, and adds what is managed all the same to the later checks.
  void undeclared();
  /// Such as a native refresh window that reaches into what a native retention job drops.
  void undeclared_views();

  // Whether the work is getting done: health.cpp.
  void jobs_and_indexes();
  [[nodiscard]] std::string catch_up(const Table& table) const;
  void backlog();
  void storage();
  void queue(const QueueCounts& counts);
  void queues();
  void views();
  void last_runs();
  void replicas();
  void snapshots();

  Session& given_;
  Config config_;  ///< With what was found besides, as is `catalog_`.
  Session session_;
  Catalog catalog_;
  Findings findings_;
};

}  // namespace ebbkeep::diagnosis
