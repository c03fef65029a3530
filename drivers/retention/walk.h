#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "drivers/retention/key.h"
#include "drivers/retention/parts.h"

// Ways through a part of a table. Each only reads, and cuts the part into windows that together cover it once.
namespace ebbkeep::retention {

/// What one transaction works on.
struct Scope {
  Session& session;
  const Server& server;
  const Table& table;
  const Part& part;
  const ExpirySql& terms;

  /// The part's rows for which `condition` holds, as `table WHERE ...`; on MySQL read through `index`, when named.
  [[nodiscard]] std::string rows(std::string_view condition, std::string_view index = "") const;
  /// Those of them that are below the bound.
  [[nodiscard]] std::string before_cutoff() const;
  /// What tells the part's rows apart.
  [[nodiscard]] Key row_key() const;
};

struct Window {
  std::string where;
  std::string index;       ///< On MySQL, the one that serves `where`.
  bool by_time = false;    ///< `where` is a range of times, so the cutoff belongs in the same index scan.
  bool empty = false;      ///< It holds no expired row.
  std::int64_t first = 0;  ///< When set, `where` holds more than a batch: only this many rows may go.
  std::int64_t undated = 0;
  std::int64_t span = 0;  ///< Its rows, expired or not, where the walk knows.
  bool presumed = false;  ///< To have expired throughout, without a look.
  /// Where the walk knows the window's last row: `where` without it, and that row alone.
  std::optional<std::pair<std::string, std::string>> split;

  /// `where`, and that the row has expired.
  [[nodiscard]] std::string with(std::string_view expired) const;
  /// The two parts of `split`, or else the window itself. A range that stops short of the window's last row locks that
  /// row, rather than the next worker's first.
  [[nodiscard]] std::vector<Window> pieces() const;
};

class Walk {
 public:
  Walk() = default;
  Walk(const Walk&) = delete;
  Walk& operator=(const Walk&) = delete;
  virtual ~Walk() = default;

  /// A window from the cursor with no more than about `limit` expired rows; none at the end. Does bounded work.
  virtual std::optional<Window> next(const Scope& scope, std::int64_t limit) = 0;
  /// Moves the cursor past the window last returned.
  virtual void advance() = 0;
  /// Says how many rows went from a window. Later ones may have been taken meanwhile.
  virtual void learn(const Window& /*window*/, std::int64_t /*deleted*/) {}
  /// Whether its full windows come with a `split`.
  [[nodiscard]] virtual bool splits_windows() const { return false; }
  /// Whether updates may have moved rows behind the cursor.
  [[nodiscard]] virtual bool rows_may_have_moved(Session& /*session*/, const Part& /*part*/) const { return false; }
};

/// The planner's guess at the part's rows before the cutoff.
double estimated_backlog(const Scope& scope);
/// A backlog below this is not worth weighing up: the time index finds it at once.
inline constexpr std::int64_t small_backlog = 1000;

/// By time, through an index if there is one.
std::unique_ptr<Walk> walk_times(const Scope& scope);
/// Through an index whose second column is the time, from one value of its first column to the next. Null when there
/// is no such index, or when reading the whole part would cost less.
std::unique_ptr<Walk> walk_groups(const Scope& scope);
/// In the order of the row key, over the rows for which `filter` holds.
std::unique_ptr<Walk> walk_keys(const Scope& scope, std::string index, std::string filter = "");

}  // namespace ebbkeep::retention
