#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/plan/plan.h"
#include "drivers/db/session.h"
#include "drivers/ensure/facts.h"
#include "drivers/timescale/ddl.h"

namespace ebbkeep {

/// How a table that has rows may be converted.
enum class Conversion { never, small, in_place, online };

/// Which steps a caller may apply.
struct Authority {
  Risk risk = Risk::safe;
  Conversion conversion = Conversion::never;
  bool overrules = false;            ///< May put back a declaration that another one superseded.
  std::vector<StepKind> kinds = {};  ///< Only these; all when empty.

  [[nodiscard]] bool allows(const Plan& plan, const Step& step) const;
};

struct EnsureReport {
  Server server;
  std::vector<Plan> plans;         ///< ebbkeep's own objects if they need attention, then tables, then aggregates.
  std::vector<std::string> notes;  ///< About the database as a whole.
};

/// Plans the tables in `catalog` and the aggregates (all, or the one called `only`). Changes nothing.
EnsureReport plan_database(Session& session, const Catalog& catalog, Counting counting,
                           const std::optional<std::string>& only = std::nullopt);

/// When so, retention steps come after them: an aggregate must exist, and be filled, before its source loses rows.
bool has_aggregate_steps(const EnsureReport& report);

/// Blocks the planned conversions that cannot be made online.
void check_online(Session& session, const Catalog& catalog, EnsureReport& report);

/// Where `authority` may not convert a table, replaces the later steps with those for the table as it is.
void withhold_conversions(Session& session, const Catalog& catalog, const Authority& authority, EnsureReport& report);

/// Gives the steps that concern partitions the statements that they would start with now. That reads the tables.
void preview_partitions(Session& session, const Catalog& catalog, EnsureReport& report);

/// Plans, then applies what `authority` allows, marking those steps `applied`. One table's failure is recorded in its
/// plan and stops no other. Needs prepare_schema.
EnsureReport ensure(Session& session, const Authority& authority, Counting counting,
                    const std::optional<std::string>& only = std::nullopt, const OnProgress& progress = {});

}  // namespace ebbkeep
