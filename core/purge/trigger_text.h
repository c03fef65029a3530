#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/purge/predicate.h"

namespace ebbkeep {

/// What a MySQL trigger may do, by its text. It errs towards more. Names are in lower case.
struct TriggerText {
  Words words{""};                  ///< Outside strings and comments: a trigger cannot run a string.
  std::vector<Words> deletions;     ///< The tables named by each statement that deletes or replaces rows.
  Words inserted{""};               ///< The tables that it inserts into.
  Words updated{""};                ///< The tables named by its UPDATE statements.
  Words assigned{""};               ///< The columns and variables that it sets.
  std::set<std::string> functions;  ///< Bare words before a parenthesis, of which only the server knows the meaning.
  std::set<std::string> databases;  ///< What may be a database, where it qualifies a name.
  bool calls_routine = false;
};

/// `definition` is the CREATE TRIGGER statement, as it was written under `sql_mode`.
TriggerText read_trigger(std::string_view definition, std::string_view sql_mode);

}  // namespace ebbkeep
