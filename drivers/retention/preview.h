#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "drivers/retention/purge.h"
#include "drivers/retention/schema_survey.h"

namespace ebbkeep {

/// What deleting the expired rows does to another table, through one foreign key.
struct Cascade {
  std::string table;
  std::string constraint;
  std::string action;                ///< `CASCADE`, `SET NULL` `SET DEFAULT`, `delete_with` or `unlink`.
  std::optional<std::int64_t> rows;  ///< Pinned rows' children too. Empty when the table cannot be read.

  [[nodiscard]] bool deletes() const { return action == "CASCADE" || action == "delete_with"; }
};

struct PurgePreview {
  std::optional<Instant> cutoff;
  std::optional<std::string> archive;
  std::int64_t expired_rows = 0;  ///< With the pinned ones.
  std::int64_t pinned_rows = 0;   ///< As other tables stand, before their own purge.
  bool pinned_at_least = false;   ///< Rows refer to each other, so more may be pinned through a long chain.
  std::set<Pin> pins;
  std::int64_t undated_rows = 0;
  std::vector<std::string> drops;  ///< Chunks or partitions whose whole range has expired.
  bool chunks = false;
  std::vector<Cascade> cascades;
  std::optional<std::string> note;
  std::optional<Problem> blocked;
  std::optional<std::string> error;
};

/// What `purge --all` would do to a table. Changes nothing and locks no row. Throws only errors that end the session.
PurgePreview preview_purge(Session& session, const Catalog& catalog, const Table& table,
                           retention::SchemaSurvey& survey);

/// The keys that pin the oldest expired rows, from a bounded look. Changes nothing. Throws DatabaseError.
std::set<Pin> sample_pins(Session& session, const Catalog& catalog, const Table& table,
                          retention::SchemaSurvey& survey);

/// Why the declaration's dependents, or what its archive would leave out, stop the table from being purged.
std::optional<Problem> dependents_problem(Session& session, const Server& server, const Table& table,
                                          retention::SchemaSurvey& survey);

/// What applying the table's declaration puts at stake besides its total: the rows of each rule, and those of each
/// other table reached. The rows are counted only when `count` is set.
std::vector<Consequence> retention_consequences(Session& session, const Server& server, const Table& table,
                                                retention::SchemaSurvey& survey, bool count);

}  // namespace ebbkeep
