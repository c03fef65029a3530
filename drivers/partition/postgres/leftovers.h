#pragma once

#include <string>
#include <vector>

#include "core/model/catalog.h"
#include "drivers/db/session.h"

// What a change of partitions makes beforehand, and so leaves behind when it does not come about.
namespace ebbkeep::partition {

/// The comment that marks a copy of a table's catch-all until it is attached.
std::string copy_comment(const QualifiedName& table);

struct Leftover {
  std::string table;  ///< The quoted name of the table that it is, or is on.
  std::string description;
  std::string removal;
};

/// Those of one table, or of any if that is null.
std::vector<Leftover> find_leftovers(Session& session, const Relation* table);

/// Call it outside a transaction.
void remove_leftovers(Session& session, const Relation& table);

}  // namespace ebbkeep::partition
