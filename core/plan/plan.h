#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/model/catalog.h"

namespace ebbkeep {

/// Ordered: whoever may apply one risk may apply those before it.
enum class Risk { safe, attended, destructive };

enum class StepKind {
  stop_job,  ///< Removes a native retention job ahead of a retention step that has to wait.
  record,
  convert,
  chunk_interval,
  enable_compression,
  compression_policy,
  retention,
  create_aggregate,
  rebuild_aggregate,
  refresh_policy,
};

/// What a step does to a native job.
enum class JobChange { none, add, alter, remove };

struct Step {
  StepKind kind = StepKind::record;
  Risk risk = Risk::safe;
  std::string summary;                ///< `retention 90 days -> 9 days`
  std::optional<std::int64_t> rows;   ///< To convert, or at stake.
  std::optional<std::int64_t> bytes;  ///< To convert.
  bool estimated = false;             ///< `rows` comes from statistics.
  std::vector<std::string> sql;       ///< Exactly what applying it runs; filled in by the driver.
  bool applied = false;
  JobChange job = JobChange::none;
};

/// Who expires a table's rows.
enum class Mechanism {
  none,
  engine,  ///< Batched DELETEs, after dropping what chunks or partitions it may.
  chunks,  ///< ebbkeep drops whole chunks.
  native,  ///< A TimescaleDB job drops whole chunks.
};

enum class State { ok, absent, blocked, pending };

/// What it takes to bring one table or aggregate in line, and how far that got.
struct Plan {
  std::string name;
  std::string options;  ///< As in Config.
  bool aggregate = false;
  std::string form;  ///< What it is now, such as `hypertable` or `rollup table`.
  bool absent = false;
  Mechanism mechanism = Mechanism::none;
  std::vector<Problem> problems;  ///< Each blocks it. The steps left are those that can be taken regardless.
  std::vector<Step> steps;
  std::vector<std::string> notes;    ///< Reported and left alone; not drift.
  bool superseded = false;           ///< Another declaration replaced this one, which only `ensure` puts back.
  std::optional<std::string> error;  ///< Why applying a step failed.

  [[nodiscard]] State state() const;
  [[nodiscard]] const Step* step(StepKind kind) const;
};

std::string_view to_string(Risk risk);
std::string_view to_string(StepKind kind);
std::string_view to_string(Mechanism mechanism);
std::string_view to_string(State state);

/// One plan for each name. An aggregate's own retention is planned as a table's; this folds that into the aggregate's.
std::vector<Plan> one_per_name(std::vector<Plan> plans);

/// The command that applies a waiting step.
std::string command_for(const Plan& plan, const Step& step);

}  // namespace ebbkeep
