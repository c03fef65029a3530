#include "drivers/online/online.h"

#include <limits>

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/online/table_copy.h"
#include "drivers/timescale/chunk_grid.h"

namespace ebbkeep {
namespace {

using namespace online;

constexpr int most_restarts = 10;
constexpr int cleanup_attempts = 8;

std::optional<QualifiedName> kept_table(Connection& db, const QualifiedName& table) {
  const Value name = db.value("SELECT old_table FROM ebbkeep.conversions WHERE schema_name = $1 AND table_name = $2",
                              {table.schema, table.name});
  if (name.null()) return std::nullopt;
  return QualifiedName{table.schema, name.text()};
}

void make_copy(Session& session, const TableCopy& job) {
  const Tasks indexes = index_tasks(job);
  if (!builds_indexes_last(job.heap, session.config.limits)) run_tasks(session, job, "building indexes", indexes);
  copy_rows(session, job);
  bool idle = false;
  step(session, job, [&] { idle = session.db.rows("SELECT FROM " + job.log() + " LIMIT 1").empty(); });
  // What has been replayed is verified too, and replaying needs the indexes.
  if (!idle) {
    run_tasks(session, job, "building indexes", indexes);
    catch_up(session, job);
  }
  verify(session, job, idle ? indexes : Tasks{});
  analyze(session, job);
}

QualifiedName copy_and_swap(Session& session, const TableCopy& job, const std::string& cleanup) {
  // A changed table is the likeliest cause of a statement or a copy that no longer fits.
  const auto blame_table = [&] { step_on_copy(session, job, [&] { check_source(session.db, job, true); }); };
  try {
    make_copy(session, job);
    catch_up(session, job);
    outlast_snapshots(session, job);
    return online::swap(session, job);
  } catch (const Spoiled&) {
    blame_table();
    throw;
  } catch (const DatabaseError& error) {
    if (error.ends_session()) throw;
    blame_table();
    throw DatabaseError(error.fault(), error.code(),
                        fmt::format("{}; the table is unchanged: resume with ensure --online, or abandon with {}",
                                    error.what(), cleanup));
  }
}

QualifiedName convert(Session& session, const Table& table, TableCopy& job, const std::string& cleanup) {
  for (int restarts = 0; restarts <= most_restarts; ++restarts) {
    take_up(session, table, job);
    try {
      return copy_and_swap(session, job, cleanup);
    } catch (const Rewritten&) {
      job.report("starting again");
    }
  }
  throw Spoiled("it is truncated or rewritten more often than it can be copied");
}

}  // namespace

std::vector<Problem> online_obstacles(Session& session, const Server& server, const Table& table) {
  const Transaction transaction(session.db);
  std::vector<Problem> problems = read_obstacles(session.db, table.relation.oid);
  if (const auto kept = server.format > 0 ? kept_table(session.db, table.relation.name) : std::nullopt) {
    problems.push_back({fmt::format("an earlier conversion kept {}", to_string(*kept)),
                        "run ebbkeep cleanup " + shell_word(table.declared.name)});
  }
  return problems;
}

QualifiedName convert_online(Session& session, const Server& server, const Table& table, const OnProgress& progress) {
  TableCopy job{.server = server,
                .relation = table.relation,
                .time_column = table.declared.expiry.time.column,
                .chunk_length = chunk_length(table.declared),
                .runner = session.db.value("SELECT gen_random_uuid()").text(),
                .progress = progress};
  try {
    QualifiedName old_table = convert(session, table, job, "cleanup " + shell_word(table.declared.name));
    finish(session, table.relation.name, progress);
    return old_table;
  } catch (const Spoiled& error) {
    abandon(session, table.relation.name, std::numeric_limits<int>::max());
    throw std::runtime_error(fmt::format("{}; the copy was removed, and ensure --online starts afresh", error.what()));
  }
}

void finish_conversion(Session& session, const Table& table) {
  // One that was never swapped has been overtaken by a conversion in place.
  if (!abandon(session, table.relation.name, cleanup_attempts)) finish(session, table.relation.name, {});
}

Cleanup clean_up(Session& session, const QualifiedName& table) {
  if (!session.postgres()) return {};
  Connection& db = session.db;
  const Value schema = db.value(
      "SELECT schema_name FROM ebbkeep.conversions WHERE table_name = $2 AND schema_name = CASE WHEN $1 <> '' THEN $1 "
      "ELSE coalesce((SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace "
      "WHERE c.oid = to_regclass(quote_ident($2))), current_schema()) END",
      {table.schema, table.name});
  if (schema.null()) return {};
  const QualifiedName name{schema.text(), table.name};
  if (abandon(session, name, cleanup_attempts)) return {.abandoned = true};

  finish(session, name, {});
  Cleanup cleanup;
  with_retry(session, [&] {
    Transaction transaction(db);
    enter(db, name, true);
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
