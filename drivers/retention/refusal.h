#pragma once

#include <stdexcept>

#include "core/model/catalog.h"
#include "core/schedule/hold.h"
#include "drivers/db/connection.h"

// The ways in which a removal is refused. Each is thrown, and rolls its transaction back. They keep their texts in
// std::runtime_error because that, unlike a string, is copied without throwing.
namespace ebbkeep::retention {

/// The table may not lose rows until someone acts.
class Blocked : public std::runtime_error {
 public:
  explicit Blocked(const Problem& problem)
      : std::runtime_error(to_string(problem)), fact_(problem.fact), remedy_(problem.remedy) {}
  [[nodiscard]] Problem problem() const { return {fact_.what(), remedy_.what()}; }

 private:
  std::runtime_error fact_;
  std::runtime_error remedy_;
};

/// Deleting is paused, or the clock is in doubt.
class Held : public std::runtime_error {
 public:
  explicit Held(const Hold& hold) : std::runtime_error(hold.detail), reason_(hold.reason) {}
  [[nodiscard]] Hold hold() const { return {reason_.what(), what()}; }

 private:
  std::runtime_error reason_;
};

/// The part is no longer as it was listed: it was detached, renamed, compressed or given a policy of its own.
struct PartChanged : std::runtime_error {
  explicit PartChanged(const QualifiedName& part) : std::runtime_error(to_string(part) + " changed during the run") {}
};

/// The code of a Fault::bad_row which says that a row is pinned.
inline constexpr std::string_view key_violation = "23503";

/// A lock timeout, a deadlock or a serialization failure.
inline bool met_lock(const DatabaseError& error) {
  return error.fault() == Fault::lock_timeout || error.fault() == Fault::conflict;
}

}  // namespace ebbkeep::retention
