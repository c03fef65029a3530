// Reclaiming on PostgreSQL: a copy that is swapped in, or VACUUM FULL.
#include "drivers/online/rebuilder.h"

#include <memory>
#include <utility>

#include <fmt/core.h>

#include "core/plan/mechanism.h"
#include "core/plan/planner.h"
#include "core/text/append.h"
#include "core/text/text.h"
#include "drivers/catalog/inspect.h"
#include "drivers/catalog/postgres/replacement.h"
#include "drivers/db/throttle.h"
#include "drivers/online/postgres/measure.h"
#include "drivers/online/table_copy.h"
#include "drivers/retention/removal.h"
#include "drivers/state/schema.h"

namespace ebbkeep::online {
namespace {

constexpr int most_restarts = 10;
constexpr int lock_attempts = 8;
/// ATTACH PARTITION checks the parent's foreign keys for every row, while the application waits.
constexpr std::int64_t largest_checked_partition = std::int64_t{32} << 20;

/// Shows for as long as it lives that a command is reclaiming the table. It holds a lock on a connection of its own,
/// which ends with the process, so the copy of a killed command is recognised at once.
class ReclaimLock {
 public:
  ReclaimLock(const Session& session, const QualifiedName& table)
      : db_(session.connect()), transaction_(*db_), held_(transaction_.try_lock("reclaim " + db_->quote(table))) {
    // This statement also ends the snapshot of the one before.
    db_->run("SET LOCAL idle_in_transaction_session_timeout = 0");
  }

  [[nodiscard]] bool held() const { return held_; }

 private:
  std::unique_ptr<Connection> db_;
  Transaction transaction_;
  bool held_;
};

void remove_or_finish(Session& session, const QualifiedName& table) {
  if (!abandon(session, table)) finish_swap(session, table, {});
}

/// Copies the table and swaps the copy in. Throws CopyOutdated when that has to be tried again.
void copy_once(Session& session, TableCopy& copy, const SwapTransaction& transaction) {
  try {
    start_or_resume(session, copy);
    copy_and_swap(session, copy, transaction);
  } catch (const CopyOutdated&) {
    remove_copy(session, copy);
    throw;
  } catch (const DatabaseError& error) {
    throw DatabaseError(error.fault(), error.code(), fmt::format("{}; {}", error.what(), remove_copy(session, copy)));
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(fmt::format("{}; {}", error.what(), remove_copy(session, copy)));
  }
  finish_swap(session, copy.relation.name, copy.progress);
  // Extended statistics are created at the swap, and so are empty.
  const Value extended =
      session.db.value("SELECT 1 FROM pg_catalog.pg_statistic_ext WHERE stxrelid = $1::oid LIMIT 1", {copy.target.oid});
  if (!extended.null()) with_retry(session, [&] { session.db.run("ANALYZE " + copy.source()); });
}

/// Takes the lock, and clears away what a killed command left.
std::unique_ptr<ReclaimLock> claim_table(Session& session, const QualifiedName& table) {
  auto lock = std::make_unique<ReclaimLock>(session, table);
  if (!lock->held()) throw std::runtime_error("another command is reclaiming it");
  remove_or_finish(session, table);
  return lock;
}

/// `expired` as the server prints it, if it depends on nothing but the row. That is so when an index may have it as its
/// predicate, and it calls no user's function, whose claim to be immutable nobody checks.
std::optional<std::string> row_only_form(Session& session, const Relation& table, const std::string& expired) {
  Connection& db = session.db;
  std::optional<std::string> form;
  const Transaction never_committed(db);
  failure_of([&] {
    db.run(
        fmt::format("CREATE TEMPORARY TABLE {0} (LIKE {1}); CREATE INDEX ebbkeep_filter ON pg_temp.{0} ((1)) WHERE {2}",
                    db.quote(table.name.name), db.quote(table.name), expired));
    db.run(set_text_styles);
    form = db.value(
                 "SET LOCAL search_path = pg_catalog, pg_temp; SELECT pg_get_expr(indpred, indrelid) FROM pg_index "
                 "WHERE indexrelid = 'pg_temp.ebbkeep_filter'::regclass AND NOT EXISTS (SELECT FROM pg_depend "
                 "WHERE classid = 'pg_class'::regclass AND objid = indexrelid "
                 "AND refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass))")
               .maybe_text();
  });
  return form;
}

/// Whether `filter` reads nothing but stored columns. A trigger sees a virtual one as NULL.
bool reads_stored_columns(Connection& db, const Relation& table, const std::string& filter) {
  const Transaction transaction(db);
  db.run(set_text_styles);
  const Value columns = db.value(
      "SELECT pg_catalog.string_agg(pg_catalog.quote_ident(attname::text), ', ') FROM pg_attribute "
      "WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped AND attgenerated <> 'v'",
      {table.oid});
  try {
    db.run(fmt::format("SELECT FROM (SELECT {} FROM ONLY {}) ebbkeep_stored WHERE {} LIMIT 0",
                       columns.maybe_text().value_or(""), db.quote(table.name), filter));
    return true;
  } catch (const DatabaseError& error) {
    if (error.fault() != Fault::missing) throw;
    return false;
  }
}

/// The row filter that leaves behind just what a purge would delete, if there is one.
std::optional<std::string> row_filter(Session& session, const Relation& table, const ExpirySql& terms) {
  const Expiry& expiry = terms.expiry;
  if (expiry.archive_to || !expiry.delete_with.empty() || !expiry.unlink.empty()) return std::nullopt;
  std::optional<std::string> filter = terms.reach ? row_only_form(session, table, terms.expired) : terms.expired;
  if (filter && !reads_stored_columns(session.db, table, *filter)) filter.reset();
  return filter;
}

class PostgresRebuilder final : public Rebuilder {
 public:
  std::vector<TableSpace> measure(Session& session, const Catalog& catalog, Sampling sampling) const override {
    return measure_heaps(session, catalog, sampling);
  }

  /// Measuring reads the pages themselves.
  void refresh_statistics(Session& /*session*/, const Relation& /*table*/) const override {}

  std::vector<Problem> obstacles(Session& session, const Server& server, const Relation& table, const PartSpace& part,
                                 bool in_place) const override {
    Connection& db = session.db;
    const Transaction transaction(db);
    const Relation relation = observe(session, server, {part.name}).at(0);
    if (!relation.rights.owner) {
      return {{"only its owner can rebuild it", fmt::format("GRANT {} TO {}", db.quote(relation.owner), server.user)}};
    }
    if (in_place) return {};
    if (table.hypertable) {
      return {{"a chunk cannot be swapped", "use --in-place, which locks one chunk at a time"}};
    }
    std::vector<Problem> problems = read_obstacles(db, relation.oid, false);
    append(problems, postgres::identity_obstacles(session.config, table.name));
    if (auto problem = owner_rights_problem(db, server, relation, Access::write))
      problems.push_back(*std::move(problem));
    const bool inherits_key = !db.rows(
                                     "SELECT FROM pg_constraint WHERE conrelid = $1::oid AND contype = 'f' AND NOT "
                                     "conislocal AND conparentid "
                                     "IN (SELECT oid FROM pg_constraint WHERE conrelid <> $1::oid)",
                                     {relation.oid})
                                   .empty();
    if (inherits_key && part.compact.bytes > largest_checked_partition) {
      problems.push_back({"attaching its copy would check its parent's foreign keys for every row, under a lock",
                          "use --in-place, which locks one partition at a time"});
    }
    if (server.format == current_format &&
        !db.rows("SELECT FROM ebbkeep.conversions WHERE schema_name = $1 AND table_name = $2 AND NOT reclaiming",
                 {part.name.schema, part.name.name})
             .empty()) {
      problems.push_back({"an online conversion of it is unfinished",
                          "finish it with ebbkeep ensure --online, or abandon it with ebbkeep cleanup"});
    }
    return problems;
  }

  void rebuild(Session& session, const Server& server, const PartSpace& part, bool in_place,
               const OnProgress& progress) const override {
    if (in_place) {
      Throttle(session).wait(progress);
      progress("rewriting", 0, 0);
      const auto rewrite = [&] { session.db.run("VACUUM (FULL, ANALYZE) " + session.db.quote(part.name)); };
      return with_retry(session, rewrite, lock_attempts);
    }
    const std::unique_ptr<ReclaimLock> lock = claim_table(session, part.name);
    for (int restarts = 0; restarts <= most_restarts; ++restarts) {
      TableCopy copy{.server = server, .relation = {.name = part.name}, .progress = progress};
      try {
        return copy_once(session, copy, {});
      } catch (const CopyOutdated&) {
        progress("starting again", 0, 0);
      }
    }
    throw std::runtime_error("it is truncated or rewritten more often than it can be copied");
  }

  std::optional<std::string> why_purge_first(Session& session, const Server& server,
                                             const Table& table) const override {
    const Expiry& declared = table.declared.expiry;
    if (table.relation.kind != RelationKind::table || mechanism(table, server) != Mechanism::engine) {
      return "it has partitions or chunks";
    }
    if (declared.archive_to) return "its expired rows are archived";
    if (!declared.delete_with.empty() || !declared.unlink.empty()) return "its deletes change other rows";
    if (awaits_queued_writes(table)) return "queued writes may keep some of its rows";
    if (!defects(table, server).empty()) return "its declaration does not fit it";
    {
      const Transaction transaction(session.db);
      if (auto effect = read_delete_effect(session.db, table.relation.oid)) return effect;
    }
    const auto terms = expected_expiry_sql(session, table, server.now);
    if (const auto* problem = std::get_if<Problem>(&terms)) return problem->fact;
    if (!row_filter(session, table.relation, std::get<ExpirySql>(terms))) {
      return "whether a row is kept can depend on more than the row's stored columns";
    }
    return std::nullopt;
  }

  std::optional<std::int64_t> rebuild_without_expired(Session& session, const Catalog& catalog, const Table& table,
                                                      const PartSpace& part,
                                                      const OnProgress& progress) const override {
    const std::unique_ptr<ReclaimLock> lock = claim_table(session, part.name);
    RunLog log("reclaim", table.declared.name);
    const retention::RemoverOptions options{.during_copy = true};
    const ExpirySql terms = retention::Remover(catalog, table, log, options).terms(session);
    const std::optional<std::string> filter = row_filter(session, table.relation, terms);
    if (!filter) return std::nullopt;

    // The policy is read afresh for the swap, and the aggregates are refreshed as late as can be.
    retention::Remover remover(catalog, table, log, options);
    std::int64_t rows = 0;
    const SwapTransaction through_the_gate = [&](const std::function<std::int64_t()>& swap) {
      if (remover.terms(session).expired != terms.expired) throw CopyOutdated();
      remover.prepare(session, retention::Manner::table);
      remover.remove(session, retention::whole_table(session, table), retention::Manner::table,
                     [&](retention::Removal& removal) {
                       if (removal.scope().terms.expired != terms.expired) throw CopyOutdated();
                       rows = swap();
                       return RunChanges{.deleted_rows = rows};
                     });
    };
    TableCopy copy{.server = catalog.server, .relation = table.relation, .left_behind = *filter, .progress = progress};
    try {
      copy_once(session, copy, through_the_gate);
    } catch (const CopyOutdated&) {
      return std::nullopt;
    }
    log.close(session, true, fmt::format("left {} out of a copy", counted(rows, "expired row")));
    return rows;
  }

  void clean_up_interrupted(Session& session) const override {
    for (const Row& row : session.db.rows("SELECT schema_name, table_name FROM ebbkeep.conversions WHERE reclaiming")) {
      const QualifiedName table{row["schema_name"].text(), row["table_name"].text()};
      // What a lock keeps from being removed now is left for the next time.
      if (const ReclaimLock lock(session, table); lock.held()) failure_of([&] { remove_or_finish(session, table); });
    }
  }
};

}  // namespace

const Rebuilder& postgres_rebuilder() {
  static const PostgresRebuilder instance;
  return instance;
}

}  // namespace ebbkeep::online
