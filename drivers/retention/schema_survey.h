#pragma once

#include <memory>
#include <mutex>
#include <set>

#include "drivers/retention/declared_tables.h"
#include "drivers/retention/foreign_keys.h"

namespace ebbkeep::retention {

/// What the whole database says about deletes: how its tables depend on each other, and which of them are declared.
struct Schema {
  ForeignKeys keys;
  DeclaredTables declared;
  std::set<QualifiedName> cascade_to_declared;  ///< The declared tables, and those whose deletes cascade to one.
};

/// Reads the Schema when it is first needed, so that a look at many tables reads it once. Threads may share one.
/// Whatever removes rows takes a new one.
class SchemaSurvey {
 public:
  std::shared_ptr<const Schema> schema(Session& session, const Server& server);

 private:
  std::mutex mutex_;
  std::shared_ptr<const Schema> schema_;
};

}  // namespace ebbkeep::retention
