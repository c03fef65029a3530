#include "drivers/db/owner_rights.h"

#include <memory>
#include <stdexcept>
#include <utility>

#include <fmt/core.h>

#include "drivers/db/postgres/open_path.h"
#include "drivers/db/session.h"

namespace ebbkeep {
namespace {

constexpr std::size_t most_parameters = 4;

/// The role that statements must be confined to, or why they cannot be. Neither is set when there is no need.
struct Confinement {
  std::optional<std::string> owner;
  std::optional<Problem> problem;
};

bool has_other_owner(const Server& server, const Relation& table) {
  return server.dialect == Dialect::postgres && table.exists() && server.user != table.owner &&
         server.user != quote_name(Dialect::postgres, table.owner);
}

Confinement find_confinement(Connection& db, const Server& server, const Relation& table, Access access) {
  // A chunk has only its hypertable's code.
  const std::vector<Row> found = db.rows(sql_file("db/postgres/owner_code.sql"),
                                         {table.oid, access == Access::write, table.kind != RelationKind::hypertable});
  if (found.empty() || found[0]["code"].null()) return {};
  const Row& row = found[0];
  const std::string& owner = row["owner"].text();
  if (row["member"].flag() && row["temporary"].flag()) return {.owner = owner};
  const Value exposed = db.value(sql_file("db/postgres/beyond_owner.sql"), {owner});
  if (exposed.null()) return {};
  const std::string remedy =
      row["member"].flag()
          ? fmt::format("GRANT TEMPORARY ON DATABASE {} TO {}", db.quote(server.database), db.quote(owner))
          : fmt::format("GRANT {} TO {}{}", db.quote(owner), server.user,
                        server.version >= 160000 ? " WITH INHERIT TRUE, SET TRUE" : "");
  return {.problem = Problem{fmt::format("{} would run with the rights of {}, such as those on {}, which the table's "
                                         "owner lacks",
                                         row["code"].text(), server.user, exposed.text()),
                             "let ebbkeep run it as the owner: " + remedy}};
}

/// The function stays for the session's next statement: PL/pgSQL never frees the memory of one that is dropped.
void create_function(Connection& db, const std::string& owner, std::string_view body) {
  db.run(
      fmt::format("SET LOCAL citus.enable_ddl_propagation = off; CREATE OR REPLACE FUNCTION "
                  "pg_temp.ebbkeep_as_owner(statement text, returning_rows boolean, a text, b text, "
                  "c text, d text) RETURNS SETOF text LANGUAGE plpgsql SECURITY DEFINER AS {}; "
                  "ALTER FUNCTION pg_temp.ebbkeep_as_owner OWNER TO {}",
                  db.literal(body), db.quote(owner)));
  db.run(db.value("SELECT concat('REVOKE ALL ON FUNCTION pg_temp.ebbkeep_as_owner FROM PUBLIC', "
                  "string_agg(', ' || grantee::regrole::text, ''), ' CASCADE') FROM pg_proc, aclexplode(proacl) "
                  "WHERE proname = 'ebbkeep_as_owner' AND pronamespace = pg_my_temp_schema() "
                  "AND grantee NOT IN (0, proowner)")
             .text() +
         "; SET LOCAL citus.enable_ddl_propagation TO DEFAULT");
}

std::vector<Row> call_as(Connection& db, const std::string& owner, std::string_view sql, const Parameters& parameters,
                         bool returning_rows) {
  if (parameters.size() > most_parameters) throw std::logic_error("too many parameters for a confined statement");
  const std::string_view body = sql_file("db/postgres/as_owner.sql");
  const auto read_state = [&] { return db.row(sql_file("db/postgres/before_owner.sql"), {owner, body}); };
  Row before = read_state();
  if (!before["ready"].flag()) {
    create_function(db, owner, body);
    before = read_state();
  }
  Parameters arguments = parameters;
  arguments.resize(most_parameters);
  // The statement is part of the text, and the name is quoted, so that the connection treats it as one on a user's
  // table.
  std::vector<Row> lines =
      db.rows(fmt::format(R"(SELECT * FROM pg_temp."ebbkeep_as_owner"({}, {}, $1, $2, $3, $4))",
                          db.literal(postgres::qualified(db, {std::string(sql)}).front()), returning_rows),
              arguments);

  db.run("RESET ALL; SET LOCAL search_path = pg_catalog, pg_temp");
  const Value leftovers = db.value(sql_file("db/postgres/after_owner.sql"), {before["temporaries"]});
  db.run(fmt::format("{}; RESET search_path; SELECT {}", leftovers.maybe_text().value_or(""),
                     before["settings"].maybe_text().value_or("")));
  return lines;
}

/// The fields of a record as PostgreSQL writes one: `(1,,"a ""b""")`.
std::vector<Value> parse_record(const std::string& text) {
  std::vector<Value> fields;
  std::optional<std::string> field;
  bool quoted = false;
  for (std::size_t at = 1; at < text.size(); ++at) {
    const char c = text[at];
    if (!quoted && (c == ',' || c == ')')) {
      fields.emplace_back(std::exchange(field, std::nullopt));
      continue;
    }
    if (!field) field.emplace();
    if (quoted && (c == '"' || c == '\\') && text[at + 1] == c) {
      *field += text[++at];
    } else if (c == '"') {
      quoted = !quoted;
    } else {
      *field += c;
    }
  }
  return fields;
}

}  // namespace

OwnerRights::OwnerRights(Connection& db, const Server& server, const Relation& table, Access access) : db_(db) {
  if (!has_other_owner(server, table)) return;
  db.run(fmt::format("LOCK TABLE ONLY {} IN ROW EXCLUSIVE MODE", db.quote(table.name)));
  Confinement confinement = find_confinement(db, server, table, access);
  if (confinement.problem) throw DatabaseError(Fault::privilege, "42501", to_string(*confinement.problem));
  owner_ = std::move(confinement.owner);
}

std::int64_t OwnerRights::run(std::string_view sql, const Parameters& parameters) const {
  if (!owner_) return db_.run(sql, parameters).affected;
  return call_as(db_, *owner_, sql, parameters, false).at(0)[0].integer();
}

std::vector<Row> OwnerRights::rows(std::string_view sql, const Parameters& parameters) const {
  if (!owner_) return db_.rows(sql, parameters);
  std::vector<Row> rows;
  Row::Names names;
  for (const Row& line : call_as(db_, *owner_, sql, parameters, true)) {
    if (names) {
      rows.emplace_back(names, parse_record(line[0].text()));
    } else {
      names = std::make_shared<const std::vector<std::string>>(line[0].list());
    }
  }
  return rows;
}

std::optional<Problem> owner_rights_problem(Connection& db, const Server& server, const Relation& table,
                                            Access access) {
  return has_other_owner(server, table) ? find_confinement(db, server, table, access).problem : std::nullopt;
}

}  // namespace ebbkeep
