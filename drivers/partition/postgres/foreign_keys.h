#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/model/catalog.h"
#include "drivers/db/session.h"

// A foreign key onto a table stays with it when it becomes a partition, and forbids detaching a partition whose rows
// it refers to. So such keys are dropped, added again as NOT VALID in the same transaction, and validated afterwards.
namespace ebbkeep::partition {

struct ForeignKeys {
  std::vector<std::string> neighbours;  ///< The tables at their other ends that this role may lock.
  std::vector<std::string> drop;        ///< The statements for the incoming ones, as is the next.
  std::vector<std::string> add_again;
  std::vector<Problem> obstacles;  ///< Why one cannot be added again.
};

/// Needs the search path that `CatalogPath` sets.
ForeignKeys read_foreign_keys(Session& session, const Relation& table);

struct UnvalidatedKey {
  std::string referring_table;
  std::string name;
};

/// The keys onto one table, or onto any, that wait to be validated.
std::vector<UnvalidatedKey> unvalidated_keys(Session& session, const Server& server,
                                             const std::optional<QualifiedName>& table);
void validate(Session& session, const UnvalidatedKey& key);

/// Until the transaction ends, the server writes definitions with their schemas and resolves nothing but
/// its own objects without one.
class CatalogPath {
 public:
  explicit CatalogPath(Connection& db);
  /// Puts the former path back, for statements that can run the user's functions.
  void restore();

 private:
  ReadScope scope_;
  Connection& db_;
  Value former_;
};

}  // namespace ebbkeep::partition
