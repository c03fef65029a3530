#include "drivers/db/postgres/open_path.h"

#include <algorithm>
#include <vector>

#include <fmt/core.h>

#include "core/text/ascii.h"
#include "core/text/sql_words.h"
#include "core/text/text.h"
#include "drivers/db/session.h"

namespace ebbkeep::postgres {
namespace {

constexpr std::string_view save_path =
    "SELECT pg_catalog.set_config('ebbkeep.path', pg_catalog.current_setting('search_path'), true)";
constexpr std::string_view restore_path =
    "SELECT pg_catalog.set_config('search_path', pg_catalog.current_setting('ebbkeep.path'), true)";

std::string literal(std::string_view text) {
  return quote_text(Dialect::postgres, text);
}

/// Such a statement has no function or operator in it, and some must work in a transaction that has failed.
bool is_control(std::string_view sql) {
  return sql.starts_with("ROLLBACK") || std::ranges::all_of(split_at(sql, ';'), [](std::string_view statement) {
           statement = trimmed(statement);
           return statement.empty() || is_among(statement.substr(0, statement.find(' ')),
                                                "SET RESET SHOW LOCK SAVEPOINT RELEASE BEGIN COMMIT");
         });
}

/// What overloads.sql finds for one statement.
class Overloads {
 public:
  Overloads(const OpenPath::Send& send, std::string_view sql) {
    const FunctionNames calls = possible_calls(sql);
    rows_ =
        send(sql_file("db/postgres/overloads.sql"), {"{\"" + join({calls.begin(), calls.end()}, "\",\"") + "\"}"}).rows;
  }

  /// The built-in functions that the statement cannot mean otherwise. With citext, for one, `max` is not among them.
  [[nodiscard]] FunctionNames built_in() const {
    FunctionNames names;
    for (const Row& row : rows_) {
      if (row["kind"].text() == "built-in" && !trusted(row["name"].text())) names.insert(row["name"].text());
    }
    return names;
  }

  [[nodiscard]] bool any_strangers() const {
    return std::ranges::any_of(rows_, [](const Row& row) { return row["strangers"].flag(); });
  }

  /// The first overload on the path that is a stranger's, and that a statement with these calls could resolve to.
  [[nodiscard]] const Row* reachable(const FunctionNames& calls, bool with_operators) const {
    const auto found = std::ranges::find_if(rows_, [&](const Row& row) {
      const std::string& name = row["name"].text();
      return row["strangers"].flag() && (row["kind"].text() == "operator" ? with_operators : calls.contains(name)) &&
             (row["overloads_built_in"].flag() || trusted(name));
    });
    return found == rows_.end() ? nullptr : &*found;
  }

  /// Whether ending the path before a schema could change what SQL means, as it would without citext's `=`.
  [[nodiscard]] bool indispensable(std::int64_t place) const {
    return std::ranges::any_of(rows_, [&](const Row& row) {
      return !row["strangers"].flag() && row["overloads_built_in"].flag() && row["place"].integer() >= place;
    });
  }

 private:
  [[nodiscard]] bool trusted(const std::string& name) const {
    return std::ranges::any_of(rows_, [&](const Row& row) {
      return row["name"].text() == name && row["kind"].text() == "function" && !row["strangers"].flag();
    });
  }

  std::vector<Row> rows_;
};

std::string describe(const Row& overload) {
  return fmt::format(
      "the role {1} has made the {2} {0}.{3}, which could be called in place of the usual one, so ebbkeep cannot "
      "have the schema {0} on its search path; drop the {2}, or grant that role CREATE on the schema",
      overload["nspname"].text(), overload["owner"].text(), overload["kind"].text(), overload["name"].text());
}

}  // namespace

bool OpenPath::is_open() const {
  const Row path = send_(sql_file("db/postgres/open_path.sql"), {}).rows.at(0);
  return path["writable"].flag() || (path["has_routines"].flag() && Overloads(send_, "").any_strangers());
}

Result OpenPath::run(std::string_view sql, const Parameters& parameters, bool in_transaction) const {
  if (is_control(sql)) return send_(sql, parameters);
  Result result;
  if (in_transaction && !names_users_table(sql)) {
    const Result parsed =
        send_(fmt::format("{}; SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL cursor_tuple_fraction = 1; "
                          "SELECT set_config('ebbkeep.statement', {}, true);\n{}",
                          save_path, literal(sql), sql_file("db/postgres/own_statement.sql")),
              {});
    const std::string& form = parsed.rows.at(0)["form"].text();
    if (form == "query") {
      // A cursor is parsed on one path and can be read on another, where the query looks up and prints users' names.
      send_(fmt::format("DECLARE ebbkeep_own NO SCROLL CURSOR FOR {}", sql), parameters);
      result = send_(fmt::format("{}; FETCH ALL FROM ebbkeep_own", restore_path), {});
      send_("CLOSE ebbkeep_own", {});
      return result;
    }
    if (form == "change") result = send_(sql, parameters);
    send_(restore_path, {});
    if (form == "change") return result;
  }
  on_users_path(sql, in_transaction, [&](std::string_view safe) { result = send_(safe, parameters); });
  return result;
}

void OpenPath::on_users_path(std::string_view sql, bool in_transaction,
                             const std::function<void(std::string_view)>& work) const {
  const Overloads overloads(send_, sql);
  const std::string safe = qualify_calls(sql, overloads.built_in());
  // What must run outside a transaction, such as VACUUM or CALL, has no operator in it.
  const Row* const overload = overloads.reachable(possible_calls(safe), in_transaction);
  if (overload == nullptr) return work(safe);
  if (!in_transaction || overloads.indispensable((*overload)["place"].integer()))
    throw DatabaseError(Fault::privilege, "42501", describe(*overload));

  const std::string shortened = literal((*overload)["path_before"].maybe_text().value_or("pg_catalog"));
  send_(fmt::format("{}; SELECT pg_catalog.set_config('search_path', {}, true)", save_path, shortened), {});
  try {
    work(safe);
  } catch (const DatabaseError& error) {
    if (error.fault() != Fault::missing) throw;
    throw DatabaseError(error.fault(), error.code(), fmt::format("{} ({})", error.what(), describe(*overload)));
  }
  // The statement may have set a path of its own.
  send_(fmt::format("{} WHERE pg_catalog.current_setting('search_path') = {}", restore_path, shortened), {});
}

std::vector<std::string> OpenPath::qualified(std::vector<std::string> statements) const {
  const FunctionNames functions = Overloads(send_, join(statements)).built_in();
  for (std::string& sql : statements) sql = qualify_calls(sql, functions);
  return statements;
}

}  // namespace ebbkeep::postgres
