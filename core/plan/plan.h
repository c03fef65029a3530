#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/model/catalog.h"

namespace ebbkeep {

/// Ordered: whoever may apply one risk may apply those before it.
enum class Risk { safe, attended, destructive };

enum class StepKind {
  stop_job,  ///< Removes a native retention job ahead of a retention step that has to wait.
  record,
  repair_grants,  ///< On ebbkeep's own objects.
  convert,        ///< To a hypertable.
  partition,      ///< To a range-partitioned table.
  create_partitions,
  chunk_interval,
  enable_compression,
  compression_policy,
  retention,
  create_aggregate,
  rebuild_aggregate,
  refresh_policy,
};

/// The stages of `ensure`.
enum class Phase {
  record,      ///< Bookkeeping, which every other phase relies on.
  conversion,  ///< Changes what kind of table it is.
  storage,     ///< Chunks, partitions and compression. A failure here does not hold up retention.
  aggregates,
  retention,  ///< After aggregates, which must exist and be filled before their source loses rows.
};

Phase phase_of(StepKind kind);

/// What a step does to a native job.
enum class JobChange { none, add, alter, remove };

/// The payload of `create_aggregate` and `rebuild_aggregate`.
struct AggregateBuild {
  bool continuous = false;  ///< Otherwise a rollup table.
};

/// The payload of `convert` and `partition`.
struct TableConversion {
  bool copies_rows = false;   ///< Under a lock, so a large table takes `--in-place` or `--online`.
  bool begun_online = false;  ///< Only `--online` can finish it.
};

/// The payload of a step that changes a setting, as opposed to making a first one.
struct Replacement {
  std::string previous;
};

using StepPayload = std::variant<std::monostate, AggregateBuild, TableConversion, Replacement>;

/// A part of what a step puts at stake, such as the rows that a cascade takes from another table.
struct Consequence {
  std::string what;  ///< `deletes from public.holds`
  std::optional<std::int64_t> rows;
};

struct Step {
  StepKind kind = StepKind::record;
  Risk risk = Risk::safe;
  std::string summary;                ///< For people only: `retention 90 days -> 9 days`
  std::optional<std::int64_t> rows;   ///< To convert, or at stake.
  std::optional<std::int64_t> bytes;  ///< To convert.
  bool estimated = false;             ///< `rows` comes from statistics.
  std::vector<std::string> sql;       ///< Exactly what applying it runs; filled in by the driver.
  bool applied = false;
  JobChange job = JobChange::none;
  bool confirms_unit = false;  ///< Of a retention step: applying it says that the declared time unit is right.
  StepPayload payload;
  std::vector<Consequence> consequences;

  [[nodiscard]] Phase phase() const { return phase_of(kind); }
  /// Whether it is a conversion that copies the table's rows.
  [[nodiscard]] bool copies_rows() const;
  /// Whether it is a conversion to a hypertable that plain `ensure` does not make.
  [[nodiscard]] bool wants_online() const;
  /// Whether it creates or rebuilds a continuous aggregate.
  [[nodiscard]] bool builds_continuous_aggregate() const;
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
  bool declared = true;  ///< False of the plan for ebbkeep's own objects.
  std::string form;      ///< What it is now, such as `hypertable` or `rollup table`.
  bool absent = false;
  Mechanism mechanism = Mechanism::none;
  std::vector<Problem> problems;  ///< Each blocks it. The steps left are those that can be taken regardless.
  std::vector<Step> steps;
  std::vector<std::string> notes;    ///< Reported and left alone; not drift.
  bool superseded = false;           ///< Another declaration replaced this one, which only `ensure` puts back.
  std::optional<std::string> error;  ///< Why applying a step failed.

  [[nodiscard]] State state() const;
  [[nodiscard]] const Step* step(StepKind kind) const;
  [[nodiscard]] const Step* step(Phase phase) const;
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
