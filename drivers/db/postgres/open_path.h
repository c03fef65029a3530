#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "drivers/db/connection.h"

namespace ebbkeep::postgres {

/// Runs statements where the search path is *open*: a stranger may create, or has created, overloads in one of its
/// schemas. PostgreSQL prefers an overload to a built-in function or operator whenever its argument types fit better,
/// wherever it is on the path.
///
/// - A statement on the catalog or on ebbkeep's tables is parsed with pg_catalog as its only schema.
/// - A statement on a user's table must have the user's path, for the predicates, triggers and types' operators in it.
///   Its calls of built-in functions are given their schema. That leaves operators and extensions' functions: if a
///   stranger has overloaded one, the statement's path ends before that schema.
class OpenPath {
 public:
  using Send = std::function<Result(std::string_view sql, const Parameters& parameters)>;

  explicit OpenPath(Send send) : send_(std::move(send)) {}

  /// Whether the session needs this class.
  [[nodiscard]] bool is_open() const;
  /// Runs any statement. Outside a transaction the path cannot be changed, so that is only for those that need to be.
  Result run(std::string_view sql, const Parameters& parameters, bool in_transaction) const;
  /// Calls `work` with what to send in place of a statement on a user's table.
  void on_users_path(std::string_view sql, bool in_transaction,
                     const std::function<void(std::string_view)>& work) const;
  /// The statements with their calls of built-in functions qualified.
  [[nodiscard]] std::vector<std::string> qualified(std::vector<std::string> statements) const;

 private:
  Send send_;
};

/// For SQL that travels in a string, to be run by the server: what OpenPath would send in its place.
std::vector<std::string> qualified(Connection& db, std::vector<std::string> statements);

}  // namespace ebbkeep::postgres
