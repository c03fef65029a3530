#include "core/drain/blame.h"

namespace ebbkeep {

bool is_rows_own(const ErrorEvidence& evidence) {
  constexpr std::size_t enough_rows = 10;
  if (evidence.neighbour_written) return true;
  // An earlier success proves little about an error such as a full disk, if many rows are still to meet it.
  if (evidence.written_earlier && (evidence.all_tried || evidence.kind == ErrorKind::bad_data)) return true;
  if (!evidence.all_tried || evidence.same_errors + 1 >= enough_rows) return false;
  return evidence.kind == ErrorKind::bad_data || (evidence.kind == ErrorKind::raised && evidence.same_errors == 0);
}

}  // namespace ebbkeep
