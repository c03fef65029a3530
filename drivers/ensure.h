#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/plan.h"
#include "drivers/session.h"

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

enum class Counting {
  exact,
  cheap,  ///< Never scans a large table: counts come from statistics.
};

struct EnsureReport {
  Server server;
  std::vector<Plan> plans;         ///< Tables, then aggregates.
  std::vector<std::string> notes;  ///< About the database as a whole.
};

/// Plans the tables in `catalog` and the aggregates (all, or the one called `only`). Changes nothing.
EnsureReport plan_database(Session& session, const Catalog& catalog, Counting counting,
                           const std::optional<std::string>& only = std::nullopt);

/// Plans, then applies what `authority` allows, marking those steps `applied`. One table's failure is recorded in its
/// plan and stops no other. Needs prepare_schema.
EnsureReport ensure(Session& session, const Authority& authority, Counting counting,
                    const std::optional<std::string>& only = std::nullopt, const OnProgress& progress = {});

/// The statement that enables compression with a layout, or changes the layout.
std::string layout_sql(const QualifiedName& table, const Layout& layout);

/// The statements that make an empty table a hypertable as `table` declares.
std::vector<std::string> hypertable_sql(const Table& table, const QualifiedName& target, bool migrate_data);

}  // namespace ebbkeep
