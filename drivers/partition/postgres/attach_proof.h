#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/partition/key.h"
#include "drivers/db/session.h"

// ATTACH PARTITION reads the whole table under its lock, unless a valid CHECK implies the bound. An ordinary CHECK
// would reject the application's rows beyond that bound for as long as it exists, after a kill too.
//
// This one rejects nothing. It reads `NOT ebbkeep.attaching() OR <a contradiction>`, and the server evaluates that
// function, which is declared IMMUTABLE, before it reasons about the constraint. In every other session the constraint
// is therefore true, and in the one that attaches it implies any bound. The duty to check the rows passes to ebbkeep,
// which finds the misplaced ones through an index, under the lock, before it attaches.
namespace ebbkeep::partition {

struct ProofTarget {
  std::uint32_t oid = 0;
  QualifiedName name;
  /// Set when no index on the key can find misplaced rows: SQL that is true for them, to build a partial index on.
  std::optional<std::string> misplaced;
};

/// Adds and validates the constraint, and builds the index, unless they exist. Only adding waits for the table's users.
void prepare_proof(Session& session, const Key& key, const ProofTarget& target, int attempt);

/// Whether they are still there. Call it under the lock.
bool proof_is_ready(Session& session, const ProofTarget& target);

/// With this setting, the server takes the table for empty.
inline constexpr std::string_view use_proof_setting = "ebbkeep.attaching = on";

/// Removes the constraint and the index from the table, which is called `name` by then.
std::vector<std::string> drop_proof_sql(const Session& session, const ProofTarget& target, const QualifiedName& name);

}  // namespace ebbkeep::partition
