#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "core/partition/ranges.h"
#include "drivers/db/session.h"

namespace ebbkeep::partition {

/// The work that is due on a table.
struct Work {
  Change change;
  bool adds_catch_all = false;
  bool copies_many_rows = false;

  [[nodiscard]] bool empty() const { return change.empty() && !adds_catch_all; }
  [[nodiscard]] bool empties_catch_all() const { return change.catch_all_becomes || change.copies_catch_all; }
  [[nodiscard]] std::int64_t new_partitions() const {
    return std::ssize(change.created) + (adds_catch_all || change.catch_all_becomes ? 1 : 0);
  }
};

/// The work would harm another user of the server, and can wait.
class Postponed : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Has the work planned again.
[[noreturn]] inline void throw_changed(const std::string& what) {
  throw DatabaseError(Fault::conflict, "", what + " changed while partitions were being made");
}

/// One dialect's way to read and change one table's partitions.
class Partitioner {
 public:
  Partitioner() = default;
  Partitioner(const Partitioner&) = delete;
  Partitioner& operator=(const Partitioner&) = delete;
  virtual ~Partitioner() = default;

  /// The column by whose ranges the table is partitioned; empty if it is divided in any other way.
  virtual std::optional<std::string> range_column() = 0;
  /// Reads the partitions, and returns their ranges in order, without the catch-all's. The functions below work on
  /// what this read last.
  virtual std::vector<Range> read_ranges(const Key& key) = 0;
  /// The last id that the key's sequence or AUTO_INCREMENT gave out, if it has one that has been used.
  virtual std::optional<Position> last_generated_id() = 0;
  /// What stands in the way of converting the table, or of adding partitions to it.
  virtual std::vector<Problem> obstacles() = 0;
  /// What to know before a conversion that makes the `wanted` ranges.
  virtual std::vector<std::string> cautions(const std::vector<Range>& /*wanted*/) { return {}; }
  [[nodiscard]] virtual bool conversion_copies_rows() const = 0;

  /// How to make the `missing` ranges, and one for any gap within `past` for which rows wait in the catch-all.
  virtual Work plan(std::vector<Range> missing, const Range& past) = 0;
  virtual std::vector<std::string> statements(const Work& work) = 0;
  /// Does all of the work or none. Throws Fault::conflict if it no longer fits the table, and may throw Postponed.
  /// `attempt` counts from 0.
  virtual void apply(const Work& work, int attempt) = 0;

  /// Whether `apply` has left anything for `finish`, in this process or one that was interrupted.
  virtual bool unfinished() { return false; }
  virtual void finish() {}
  /// Refreshes the parent's statistics if they are old and the server does not. Returns whether it did.
  virtual bool analyze() { return false; }
};

/// What differs between the dialects.
struct Backend {
  /// `table` must outlive the result.
  std::unique_ptr<Partitioner> (*partitioner)(Session& session, const Server& server, const Table& table);
  std::vector<QualifiedName> (*range_partitioned_tables)(Session& session);
  std::vector<Problem> (*leftovers)(Session& session, const Server& server);
};

extern const Backend postgres_backend;
extern const Backend mysql_backend;

}  // namespace ebbkeep::partition
