#pragma once

#include <vector>

#include "core/model/catalog.h"
#include "drivers/db/session.h"

// The dialects' halves of inspect.h.
namespace ebbkeep {

namespace postgres {
Server inspect_server(Session& session);
/// Fills in relations that so far have only a name.
void describe(Session& session, const Server& server, std::vector<Relation>& relations);
}  // namespace postgres

namespace mysql {
Server inspect_server(Session& session);
void describe(Session& session, const Server& server, std::vector<Relation>& relations);
}  // namespace mysql

namespace timescale {
/// Finds the hypertables and continuous aggregates among relations that PostgreSQL's catalog has described.
void describe(Session& session, const Server& server, std::vector<Relation>& relations);
}  // namespace timescale

/// `2.28.3` or `10.11.19-MariaDB` as 22803 or 101119.
int version_number(const std::string& text);

}  // namespace ebbkeep
