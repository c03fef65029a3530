#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "core/model/catalog.h"

// From `[patterns]` and the tables that a database has, to a declaration for each table that matches.
namespace ebbkeep {

/// A user's table that is no partition, chunk or inheritance child.
struct ListedTable {
  QualifiedName name;
  bool visible = true;  ///< The search path finds it.
};

/// What a database holds that decides which tables match.
struct TableListing {
  std::vector<ListedTable> tables;
  std::vector<QualifiedName> aggregates;  ///< In ebbkeep's record, whether or not they are still declared.
  std::vector<Expiry> in_force;           ///< Likewise. Their archives never match.
  bool folds_names = false;               ///< The server keeps every name in lower case.
};

/// A table that two patterns match. It stays undeclared.
struct AmbiguousTable {
  std::string name;
  Problem problem;
};

struct MatchedConfig {
  Config config;
  std::vector<AmbiguousTable> ambiguous;
};

/// Whether the name is that of one of ebbkeep's own tables, of a conversion's copy or old table, or of a queue.
bool is_reserved(const QualifiedName& name);

/// Adds a declaration for each listed table that one pattern matches, unless it is declared or disabled already, or is
/// an archive, an aggregate, a queue or a table that ebbkeep made. In the names that a pattern's keys give, each `*`
/// becomes what the pattern's `*` in the same position matched.
MatchedConfig add_pattern_matches(Config config, const TableListing& listing);

/// A line of output about one table.
struct TableOutput {
  std::string name;
  std::string text;  ///< Tables of one pattern are grouped where this is equal.
};

struct TableGroup {
  std::string heading;               ///< A table's name, or `tenant_*.events (200 tables)`.
  std::vector<std::size_t> members;  ///< Positions in the list that was grouped.
};

/// Groups in the order of their first members. A table that takes no keys from a pattern is a group by itself.
std::vector<TableGroup> group_by_pattern(const Config& config, const std::vector<TableOutput>& outputs);

}  // namespace ebbkeep
