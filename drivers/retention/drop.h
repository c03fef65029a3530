#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "drivers/retention/parts.h"

namespace ebbkeep::retention {

/// The chunks, or with `drop_partitions` the range partitions, whose range has wholly expired, oldest first. Call it
/// in a transaction.
std::vector<Part> list_droppable(Session& session, const Server& server, const Table& table, const ExpirySql& terms);

struct Dropped {
  std::int64_t rows = 0;
  bool estimated = false;
};

/// Drops one of them in a transaction of its own. Does nothing if it holds a row that is kept, or one that has to
/// go by DELETE: to be archived, or because a foreign key may refer to it.
std::optional<Dropped> drop_part(Session& session, const Server& server, const Table& table, Gate& gate,
                                 const Part& part);

}  // namespace ebbkeep::retention
