#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/model/catalog.h"

namespace ebbkeep {

/// What a user's SQL can depend on. Ordered: each takes in the one before.
enum class PredicateReach {
  own_row,
  other_rows,  ///< It has a subquery.
  anything,    ///< It calls a function or an operator that ebbkeep does not know, or is written in a way that it cannot
               ///< follow.
};

/// The policy's `keep_where`, `retention_from` and rules.
std::vector<std::string> users_sql(const Expiry& expiry);

/// Judges by the text alone, and errs towards the wider reach.
PredicateReach predicate_reach(std::string_view sql, const Relation& table);

/// Whether it has that name as a word, in any case.
bool names_column(std::string_view sql, std::string_view column);

/// Whether it may take the table's row as one value.
bool reads_whole_row(std::string_view sql, std::string_view table);

/// Every word of some SQL. Strings count too, since a routine can run them, or take them for a column's name.
class Words {
 public:
  explicit Words(std::string_view sql) { add(sql); }
  void add(std::string_view sql);
  /// Whether they hold each word of the name, in any case.
  [[nodiscard]] bool mention(std::string_view name) const;

 private:
  std::set<std::string> words_;
};

/// Whether it may compare the session's wall clock, such as NOW(), with a time that has no zone.
bool compares_wall_clock(std::string_view sql, const Relation& table);

/// Whether it may tell PostgreSQL's tables apart by their OIDs.
bool reads_table_oids(std::string_view sql);

/// What it does that a server's settings can give another meaning.
struct PredicateTraits {
  bool calls_or_concatenates = false;
  bool has_empty_text = false;
  bool may_read_padded_text = false;  ///< A column of type CHAR.
  bool may_print_floats = false;
};
PredicateTraits predicate_traits(std::string_view sql, const Relation& table);

}  // namespace ebbkeep
