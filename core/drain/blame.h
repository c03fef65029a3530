#pragma once

#include <cstddef>

// Whether an error that a queued row meets on its own is that row's, or the whole table's.
namespace ebbkeep {

/// What the server's code says of an error. It decides only where there are too few rows to compare.
enum class ErrorKind {
  bad_data,  ///< A value was refused, or a constraint violated.
  raised,    ///< A trigger raised it, under a code that is meant for that.
  other,
};

/// What is known of the table's other rows.
struct ErrorEvidence {
  ErrorKind kind = ErrorKind::other;
  bool written_earlier = false;    ///< This drain wrote some row before the error.
  bool neighbour_written = false;  ///< A pending row could be written after the error.
  bool all_tried = false;          ///< Every other pending row was tried.
  std::size_t same_errors = 0;     ///< How many of those tried met the same code.
};

/// True when the row is to be marked as failed. Otherwise every row stays pending.
bool is_rows_own(const ErrorEvidence& evidence);

}  // namespace ebbkeep
