#include "core/purge/next_action.h"

namespace ebbkeep {

ScanAction next_action(const ScanState& state) {
  if (state.leftovers || (state.walked && state.second_chances)) {
    if (!state.may_remove) return ScanAction::stop;
    if (!state.leftovers) return ScanAction::retry_skipped;
    return state.too_large ? ScanAction::divide_leftover : ScanAction::delete_leftover;
  }
  if (state.walked) return ScanAction::finish;
  if (!state.has_walk) return ScanAction::choose_walk;
  return state.may_remove && state.bulk_will_do ? ScanAction::delete_in_bulk : ScanAction::look;
}

WindowAction after_look(const ScanState& state, WindowKind found) {
  if (found == WindowKind::end) return WindowAction::end_walk;
  if (found == WindowKind::empty) return WindowAction::pass;
  if (!state.may_remove) return WindowAction::ask_to_remove;
  return found == WindowKind::unaddressable ? WindowAction::walk_by_time : WindowAction::add_leftover;
}

}  // namespace ebbkeep
