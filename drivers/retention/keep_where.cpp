#include "drivers/retention/keep_where.h"

#include <fmt/core.h>

namespace ebbkeep {

// In CASE no parentheses enclose the predicate, so one that would break out of them does not parse.
std::string keep_where_query(const Session& session, const Relation& relation, std::string_view keep_where) {
  const std::string table = session.db.quote(relation.name);
  const std::string whole = fmt::format("CASE WHEN {}\n THEN true ELSE true END", keep_where);
  if (!session.postgres()) {
    // The join gives one row of NULLs, which is enough to tell the predicate's type.
    return fmt::format(
        "PREPARE ebbkeep_delete FROM {1}; DEALLOCATE PREPARE ebbkeep_delete; "
        "SELECT CHARSET(({2}\n)) FROM (SELECT 1 AS ebbkeep_one) ebbkeep_one LEFT JOIN {0} ON false",
        table, session.db.literal(fmt::format("DELETE {0} FROM {0} WHERE {1}", table, whole)), keep_where);
  }
  // With row security off, a policy raises rather than hides rows. The table's own policies are checked elsewhere.
  return fmt::format("SET LOCAL row_security = off; SELECT 1 FROM {} AS {} WHERE {} LIMIT 0",
                     relation.row_security ? "(SELECT (NULL::" + table + ").*)" : table,
                     session.db.quote(relation.name.name), whole);
}

std::optional<Problem> keep_where_flaw(const Answer& answer) {
  if (answer.error) {
    const bool hidden = answer.error->find("row-level security") != std::string::npos;
    return Problem{"keep_where does not run: " + *answer.error,
                   answer.busy ? "try again when it is not locked"
                   : hidden ? "it would miss the rows hidden from ebbkeep, so read them through a view of their owner's"
                            : "correct it"};
  }
  if (answer.value.null() || answer.value.text() == "binary") return std::nullopt;
  return Problem{"keep_where gives text, which the server would not read as true or false",
                 "compare it with a value, as in hold = 'Y'"};
}

std::optional<Problem> keep_where_warning(Connection& db) {
  for (const Row& warning : db.rows("SHOW WARNINGS")) {
    const bool deprecation = warning[1].integer() == 1287 || warning[1].integer() == 1681;
    if (warning[0].text() == "Note" || deprecation) continue;
    return Problem{"keep_where cannot be read for every row: " + warning[2].text(), "correct it, or that row"};
  }
  return std::nullopt;
}

}  // namespace ebbkeep
