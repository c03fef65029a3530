#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/model/catalog.h"
#include "drivers/db/probe.h"

// A declaration that the catalog has nothing against can still expire more than its author meant. These checks put it
// to the server and to the rows.
namespace ebbkeep {

struct DeclarationCheck {
  std::vector<Problem> problems;    ///< SQL that does not run, a wrong unit, a format that few rows fit.
  std::optional<std::string> busy;  ///< A lock hid one of the answers.
  /// No row is from within a year of now, so the unit or origin may make every row look old. A person must confirm it.
  std::optional<Problem> unconfirmed_unit;
  bool unit_borne_out = false;  ///< Such a row has just been seen, and that has not been stored yet.
};

/// Asks the questions. They take two rounds of answers, which `table` and `check` must outlive. The table's time
/// column must fit its declaration.
void check_declaration(Session& session, const Server& server, const Table& table, Questions& questions,
                       DeclarationCheck& check);

/// The statement that stores the table's declared unit or format as confirmed.
std::string confirm_unit_sql(const Session& session, const Table& table);

}  // namespace ebbkeep
