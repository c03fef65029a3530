#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/purge/predicate.h"

namespace ebbkeep {

/// What a MySQL trigger may do, by its text. It errs towards more. Names are in lower case.
struct TriggerText {
  struct Insertion {
    std::optional<Words> database;  ///< Empty for the trigger's own.
    Words table{""};
  };
  struct Update {
    Words tables{""};
    Words columns{""};  ///< Those that it sets.
  };

  Words words{""};               ///< Outside strings and comments: a trigger cannot run a string.
  Words besides_columns{""};     ///< Without those that an INSERT lists, that are set, or that follow OLD or NEW.
  std::vector<Words> deletions;  ///< The tables named by each statement that deletes or replaces rows.
  std::vector<Insertion> insertions;
  std::vector<Update> updates;
  Words assigned{""};               ///< The columns that it sets in the row that set it off.
  std::set<std::string> functions;  ///< Bare words before a parenthesis, of which only the server knows the meaning.
  std::set<std::string> databases;  ///< What may be a database, where it qualifies a name.
  bool calls_routine = false;
};

/// `definition` is the CREATE TRIGGER statement, as it was written under `sql_mode`.
TriggerText read_trigger(std::string_view definition, std::string_view sql_mode);

}  // namespace ebbkeep
