#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/online/space.h"
#include "drivers/db/session.h"

namespace ebbkeep::online {

struct TableSpace {
  std::optional<std::int64_t> file_bytes;
  std::optional<std::vector<PartSpace>> parts;  ///< Empty when they could not be measured.
  std::optional<std::string> error;             ///< Why not.
};

/// How many of a table's parts are sampled. With `some`, the others are taken to shrink as those do.
enum class Sampling { some_parts, every_part };

/// What `reclaim` needs from a dialect. Call each function outside a transaction.
class Rebuilder {
 public:
  Rebuilder() = default;
  Rebuilder(const Rebuilder&) = delete;
  Rebuilder& operator=(const Rebuilder&) = delete;
  virtual ~Rebuilder() = default;

  /// One TableSpace for each of the catalog's tables, whose expired rows are taken to go.
  virtual std::vector<TableSpace> measure(Session& session, const Catalog& catalog, Sampling sampling) const = 0;
  /// Brings what `measure` reads up to date.
  virtual void refresh_statistics(Session& session, const Relation& table) const = 0;

  /// Why a part of the table cannot be rebuilt, beside the application or `in_place` under a lock.
  virtual std::vector<Problem> obstacles(Session& session, const Server& server, const Relation& table,
                                         const PartSpace& part, bool in_place) const = 0;
  /// Writes the part afresh with all of its rows.
  virtual void rebuild(Session& session, const Server& server, const PartSpace& part, bool in_place,
                       const OnProgress& progress) const = 0;

  /// Why the table's expired rows have to be deleted before a rebuild. Empty when a copy can leave them behind.
  virtual std::optional<std::string> why_purge_first(Session& session, const Server& server,
                                                     const Table& table) const = 0;
  /// Writes the table afresh without its expired rows, and returns how many there were. Returns nothing, having
  /// changed nothing, when they turn out to need deleting after all.
  virtual std::optional<std::int64_t> rebuild_without_expired(Session& session, const Catalog& catalog,
                                                              const Table& table, const PartSpace& part,
                                                              const OnProgress& progress) const = 0;

  /// Removes or finishes the copies whose `reclaim` was killed.
  virtual void clean_up_interrupted(Session& session) const = 0;
};

const Rebuilder& postgres_rebuilder();
const Rebuilder& mysql_rebuilder();
const Rebuilder& rebuilder(const Session& session);

/// A table that `reclaim` of another one rebuilds too.
struct DependentSpace {
  Relation relation;
  TableSpace space;
};

struct FamilySpace {
  TableSpace own;
  std::vector<DependentSpace> dependents;
};

/// Measures the catalog's tables, each with the undeclared tables that its deletes cascade to.
std::vector<FamilySpace> measure_families(Session& session, const Catalog& catalog, Sampling sampling);

}  // namespace ebbkeep::online
