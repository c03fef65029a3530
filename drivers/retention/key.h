#pragma once

#include <string>
#include <vector>

#include "drivers/db/connection.h"
#include "drivers/retention/foreign_keys.h"

namespace ebbkeep::retention {

/// One value of a key, as SQL literals.
using Tuple = std::vector<std::string>;

/// Columns whose values travel to the client and come back as literals that compare, and sort, exactly as stored.
class Key {
 public:
  struct Field {
    std::string sql;
    std::string select;
    bool literal = false;  ///< `select` gives SQL rather than text to quote, or nothing if no SQL would be exact.
    std::string cast;
  };

  Key(Dialect dialect, const Relation& relation, const std::vector<std::string>& columns);

  /// The child's side of a foreign key, which is spelt in the types of the parent's.
  static Key referring(Dialect dialect, const Relation& parent, const ForeignKey& key);
  /// PostgreSQL's physical address.
  static Key address();
  /// The primary key, or a unique one without NULLs. Failing that the time, if named, and a hash of the row, which only
  /// rows that are alike share.
  static Key of_rows(Dialect dialect, const Relation& relation, const std::string& time_column);

  /// `a, b`, each followed by `suffix`.
  [[nodiscard]] std::string columns(std::string_view suffix = "") const;
  /// The select list that `read` decodes from a row, starting at `first`.
  [[nodiscard]] std::string select() const;
  [[nodiscard]] Tuple read(const Row& row, std::size_t first = 0) const;
  [[nodiscard]] std::size_t size() const { return fields_.size(); }
  /// The values of the rows in `from_where`, leaving out those with a NULL.
  [[nodiscard]] std::vector<Tuple> fetch(Connection& db, std::string_view from_where) const;

  /// These three also take just the first parts of a value.
  [[nodiscard]] std::string after(const Tuple& value) const { return beyond(value, ">", ">"); }
  [[nodiscard]] std::string before(const Tuple& value) const { return beyond(value, "<", "<"); }
  [[nodiscard]] std::string through(const Tuple& value) const { return beyond(value, "<", "<="); }
  [[nodiscard]] std::string among(const std::vector<Tuple>& values) const { return among(values, columns()); }
  /// The same test on other expressions.
  [[nodiscard]] std::string among(const std::vector<Tuple>& values, std::string_view columns) const;

 private:
  explicit Key(Dialect dialect) : dialect_(dialect) {}
  [[nodiscard]] std::string beyond(const Tuple& value, std::string_view strict, std::string_view last) const;

  Dialect dialect_;
  std::vector<Field> fields_;
};

/// The index behind Key::of_rows, if any.
const Index* identifying_index(const Relation& relation);

}  // namespace ebbkeep::retention
