#pragma once

// The steps of a purge through one part of a table, as decisions without I/O.
namespace ebbkeep {

/// Where the scan of a part stands.
struct ScanState {
  bool has_walk = false;
  bool walked = false;          ///< The cursor has reached the end.
  bool leftovers = false;       ///< Windows behind the cursor still have to be deleted row by row.
  bool too_large = false;       ///< The next of them met the statement timeout.
  bool second_chances = false;  ///< Windows that had locked or pinned rows wait for one more try.
  bool bulk_will_do = false;    ///< Each window is likely to go whole, and none has met trouble.
  bool may_remove = false;      ///< Expired rows have been found, and no limit or hold forbids another batch.
};

enum class ScanAction {
  choose_walk,
  look,  ///< Finds the next window, and removes nothing.
  delete_in_bulk,
  delete_leftover,
  divide_leftover,
  retry_skipped,
  stop,  ///< Ends the run with work left.
  finish,
};

ScanAction next_action(const ScanState& state);

/// What a look found.
enum class WindowKind {
  end,
  empty,
  expired,
  unaddressable,  ///< It holds expired rows, but the walk can only say "the first so many".
};

enum class WindowAction {
  end_walk,
  pass,
  ask_to_remove,  ///< Leaves the cursor where it is, since what is learnt of foreign keys can change the window's size.
  walk_by_time,
  add_leftover,
};

WindowAction after_look(const ScanState& state, WindowKind found);

}  // namespace ebbkeep
