#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/model/catalog.h"
#include "drivers/db/session.h"

// Reading the catalog. Each function makes a fixed number of queries, changes nothing and waits for no user table.
// Each works inside a transaction or outside one.
namespace ebbkeep {

/// Throws when ebbkeep's own tables come from a newer release.
Server inspect_server(Session& session);

/// One Relation per name, declared or not, in the same order.
std::vector<Relation> observe(Session& session, const Server& server, const std::vector<QualifiedName>& names);

/// The declared tables, or only the one named.
Catalog inspect(Session& session, const std::optional<std::string>& only = std::nullopt);

}  // namespace ebbkeep
