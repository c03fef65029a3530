#include "drivers/online/online.h"

#include <fmt/core.h>

#include "core/text/append.h"
#include "core/text/text.h"
#include "drivers/catalog/postgres/replacement.h"
#include "drivers/catalog/storage.h"
#include "drivers/online/table_copy.h"
#include "drivers/timescale/chunk_grid.h"

namespace ebbkeep {
namespace {

using namespace online;

constexpr int most_restarts = 10;

std::optional<QualifiedName> kept_table(Connection& db, const QualifiedName& table) {
  const Value name = db.value("SELECT old_table FROM ebbkeep.conversions WHERE schema_name = $1 AND table_name = $2",
                              {table.schema, table.name});
  if (name.null()) return std::nullopt;
  return QualifiedName{table.schema, name.text()};
}

QualifiedName convert(Session& session, TableCopy& copy, const std::string& declared_name) {
  for (int restarts = 0; restarts <= most_restarts; ++restarts) {
    start_or_resume(session, copy);
    try {
      return copy_and_swap(session, copy);
    } catch (const CopyOutdated&) {
      copy.report("starting again");
    } catch (const DatabaseError& error) {
      if (error.ends_session()) throw;
      throw DatabaseError(
          error.fault(), error.code(),
          fmt::format("{}; the table is unchanged: resume with ensure --online, or abandon with cleanup {}",
                      error.what(), shell_word(declared_name)));
    }
  }
  throw CopyInvalid("it is truncated or rewritten more often than it can be copied");
}

}  // namespace

void allow_incoming_keys(Catalog& catalog) {
  for (Table& table : catalog.tables) table.relation.incoming_keys.clear();
}

std::vector<Problem> online_obstacles(Session& session, const Server& server, const Table& table) {
  const Transaction transaction(session.db);
  std::vector<Problem> problems = read_obstacles(session.db, table.relation.oid, true);
  append(problems, postgres::identity_obstacles(session.config, table.relation.name));
  if (auto problem = owner_rights_problem(session.db, server, table.relation, Access::write)) {
    problems.push_back(*std::move(problem));
  }
  if (const auto kept = server.format > 0 ? kept_table(session.db, table.relation.name) : std::nullopt) {
    problems.push_back({fmt::format("an earlier conversion kept {}", to_string(*kept)),
                        "run ebbkeep cleanup " + shell_word(table.declared.name)});
  }
  return problems;
}

std::string online_space_note(Session& session, const Table& table) {
  const Value bytes = session.db.value(size_query(session, table.relation));
  return fmt::format("the online conversion needs about {} of free disk for its copy, besides WAL",
                     format_bytes(bytes.integer()));
}

QualifiedName convert_online(Session& session, const Server& server, const Table& table, const OnProgress& progress) {
  TableCopy copy{.server = server,
                 .relation = table.relation,
                 .hypertable = HypertableTarget{table, table.declared.expiry.time.column, chunk_length(table.declared)},
                 .progress = progress};
  const auto without_copy = [&](const std::exception& error) {
    return std::runtime_error(
        fmt::format("{}; {}; ensure --online starts afresh", error.what(), remove_copy(session, copy)));
  };
  QualifiedName old_table;
  try {
    old_table = convert(session, copy, table.declared.name);
  } catch (const CopyInvalid& error) {
    throw without_copy(error);
  } catch (const GaveUp& error) {
    throw without_copy(error);
  }
  finish_swap(session, table.relation.name, progress);
  return old_table;
}

void finish_conversion(Session& session, const Table& table) {
  // A copy that was never swapped in has been overtaken by a conversion in place.
  if (!abandon(session, table.relation.name)) finish_swap(session, table.relation.name, {});
}

Cleanup clean_up(Session& session, const QualifiedName& table) {
  if (!session.postgres()) return {};
  Connection& db = session.db;
  const Value schema = db.value(
      "SELECT schema_name FROM ebbkeep.conversions WHERE table_name = $2 AND schema_name = CASE WHEN $1 <> '' THEN $1 "
      "ELSE coalesce((SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace "
      "WHERE c.oid = pg_catalog.to_regclass(pg_catalog.quote_ident($2))::oid), current_schema()) END",
      {table.schema, table.name});
  if (schema.null()) return {};
  const QualifiedName name{schema.text(), table.name};
  if (abandon(session, name)) return {.abandoned = true};

  finish_swap(session, name, {});
  Cleanup cleanup;
  with_retry(session, [&] {
    Transaction transaction(db);
    lock_workspace(db, name, Sharing::exclusive);
    const auto kept = kept_table(db, name);
    if (!kept) return;
    if (!db.value("SELECT to_regclass($1)", {db.quote(*kept)}).null()) {
      db.run("DROP TABLE " + db.quote(*kept));
      cleanup.dropped = kept;
    }
    db.run("DELETE FROM ebbkeep.conversions WHERE schema_name = $1 AND table_name = $2", {name.schema, name.name});
    transaction.commit();
  });
  return cleanup;
}

}  // namespace ebbkeep
