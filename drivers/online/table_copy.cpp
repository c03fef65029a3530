#include "drivers/online/table_copy.h"

#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "core/text/text.h"
#include "core/text/type_name.h"

namespace ebbkeep::online {
namespace {

using namespace std::chrono_literals;
using Clock = TableCopy::Clock;

constexpr Duration commit_timing_period = 100ms;
constexpr std::string_view own_search_path = "SET LOCAL search_path = pg_catalog, pg_temp";

std::string quote_postgres(std::string_view name) {
  return quote_name(Dialect::postgres, name);
}

bool hashable(const Column& column) {
  static const std::set<std::string_view> types{"bigint", "boolean", "bytea",    "character", "date",    "double",
                                                "inet",   "integer", "jsonb",    "interval",  "numeric", "real",
                                                "text",   "uuid",    "smallint", "timestamp"};
  return types.contains(base_type(column.type));
}

/// Most commits do not wait for the disk: work that a crash undoes is done again, and the swap's commit flushes it
/// all. One commit in each period does wait, and so measures what the application's commits take.
void commit_and_pace(Connection& db, const TableCopy& copy, Transaction& transaction) {
  const bool timed = Clock::now() - copy.commit_timed_at.load() >= commit_timing_period &&
                     db.value("SELECT pg_current_xact_id_if_assigned() IS NOT NULL").flag();
  if (!timed) return transaction.commit();
  db.run("SET LOCAL synchronous_commit = local");
  const Clock::time_point started = Clock::now();
  copy.commit_timed_at = started;
  transaction.commit();
  const Clock::time_point ended = Clock::now();
  const Clock::time_point resume_at = ended + pause_after_commit(std::chrono::ceil<Duration>(ended - started));
  copy.paused_until = std::max(copy.paused_until.load(), resume_at);
}

}  // namespace

std::string TableCopy::source() const {
  return quote_name(Dialect::postgres, relation.name);
}

std::string TableCopy::part(std::string_view name) const {
  return quote_postgres(workspace) + "." + quote_postgres(name);
}

std::string TableCopy::stays() const {
  return left_behind.empty() ? "true" : "(" + left_behind + ") IS NOT TRUE";
}

std::string TableCopy::columns(std::string_view prefix) const {
  std::vector<std::string> names;
  for (const Column& column : relation.columns) {
    if (!column.generated) names.push_back(std::string(prefix) + quote_postgres(column.name));
  }
  return join(names);
}

std::string TableCopy::hash(std::string_view prefix, bool indexable) const {
  std::vector<std::string> values;
  for (const Column& column : relation.columns) {
    const bool computed_on_read = column.generated && std::ranges::count(definition.stored, column.name) == 0;
    if (computed_on_read || (indexable && (column.generated || !hashable(column)))) continue;
    // Inside a ROW, a value is printed by its type's output function and never by a user's cast.
    const std::string value = std::string(prefix) + quote_postgres(column.name);
    values.push_back(hashable(column) ? value : "ROW(" + value + ")::text");
  }
  // hash_record is linear in its fields, so sums of it alone would miss values exchanged between rows.
  return fmt::format("pg_catalog.hashint4(pg_catalog.hash_record(ROW({})))", values.empty() ? "0" : join(values));
}

std::string TableCopy::same_row(std::string_view prefix) const {
  std::vector<std::string> terms{
      fmt::format(R"(ROW({})::text COLLATE "C" = ROW({})::text)", columns("c."), columns(prefix))};
  if (hypertable) terms.push_back(fmt::format("c.{0} = {1}{0}", quote_postgres(hypertable->time_column), prefix));
  for (const KeyColumn& column : definition.key) {
    terms.push_back(fmt::format("c.{0} {1} {2}{0}", quote_postgres(column.name), column.equality, prefix));
  }
  if (definition.key.empty()) terms.push_back(hash("c.", true) + " = " + hash(prefix, true));
  return join(terms, " AND ");
}

void TableCopy::report(std::string_view stage, std::int64_t done, std::int64_t total) const {
  if (progress) progress(stage, done, total);
}

HeapSize measure_heap(Connection& db, const Relation& table) {
  const Row row = db.row(
      "SELECT pg_relation_size($1::oid) / current_setting('block_size')::int AS pages, pg_table_size($1::oid) AS bytes",
      {table.oid});
  return {.pages = row["pages"].integer(), .bytes = row["bytes"].integer(), .rows = table.estimated_rows};
}

std::string page_start(std::int64_t page) {
  return fmt::format("'({},0)'::tid", page);
}

void run_generated(Connection& db, std::string_view query, const Parameters& parameters) {
  for (const Row& row : db.rows(query, parameters)) db.run(row["statement"].text());
}

void lock_workspace(Connection& db, const QualifiedName& table, Sharing sharing) {
  // With row security off, a policy raises an error rather than hiding rows from the copy.
  db.run(
      fmt::format("{}; {}; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0; SET LOCAL row_security = off; "
                  "SET LOCAL work_mem = '32MB'; "
                  "SELECT pg_advisory_xact_lock{}(hashtextextended({}, 0)); "
                  "SELECT set_config('lock_timeout', "
                  "(extract(epoch FROM current_setting('deadlock_timeout')::interval) + 1) || 's', true)",
                  own_search_path, set_text_styles, sharing == Sharing::shared ? "_shared" : "",
                  db.literal("ebbkeep online " + db.quote(table))));
}

void limit_lock_waits(Connection& db, Duration limit) {
  db.run(fmt::format("SET LOCAL lock_timeout = {}", std::max<std::int64_t>(limit / 1ms, 1)));
}

Duration lock_budget(Session& session, int attempt) {
  const Value deadlock_timeout =
      session.db.value("SELECT (extract(epoch FROM current_setting('deadlock_timeout')::interval) * 1e6)::bigint");
  // The rest of the budget is for the work that is done under the locks.
  return ebbkeep::lock_budget(attempt, session.config.limits, Duration{deadlock_timeout.integer()}) * 3 / 4;
}

void check_runner(Connection& db, const TableCopy& copy) {
  const Row row = db.row(
      "SELECT (SELECT runner FROM ebbkeep.conversions WHERE schema_name = $1 AND table_name = $2) AS runner, "
      "to_regclass($3) AS copy",
      {copy.relation.name.schema, copy.relation.name.name, copy.destination()});
  const std::string runner = row["runner"].maybe_text().value_or("");
  if (!runner.empty() && runner != copy.runner) throw std::runtime_error("another command has taken over the copy");
  if (runner.empty() || row["copy"].null()) throw std::runtime_error("the copy was abandoned meanwhile");
}

void check_source(Connection& db, const TableCopy& copy, bool thorough) {
  if (db.value("SELECT to_regclass($1)::oid", {copy.source()}).maybe_integer() != copy.relation.oid) {
    throw CopyInvalid("it was dropped or renamed while it was being copied");
  }
  db.run("LOCK TABLE ONLY " + copy.source() + " IN ACCESS SHARE MODE");
  const Row state = db.row(
      "SELECT filenode <> pg_relation_filenode(to_regclass($3)) AS rewritten, "
      "(SELECT min(pubname::text) FROM pg_publication WHERE puballtables) AS publication "
      "FROM ebbkeep.conversions WHERE schema_name = $1 AND table_name = $2",
      {copy.relation.name.schema, copy.relation.name.name, copy.source()});
  if (!state["publication"].null()) {
    throw CopyInvalid(fmt::format("publication {} is FOR ALL TABLES, and would send the copy to its subscribers",
                                  state["publication"].text()));
  }
  const auto now = Clock::now();
  if (thorough || state["rewritten"].flag() || now - copy.definition_checked_at.load() > 1s) {
    copy.definition_checked_at = now;
    if (read_definition(db, copy).fingerprint() != copy.definition.fingerprint()) {
      throw CopyInvalid("its definition changed while it was being copied");
    }
  }
  if (state["rewritten"].flag()) throw CopyOutdated();
}

void copy_transaction(Session& session, const TableCopy& copy, const std::function<void()>& work) {
  if (const auto pause = copy.paused_until.load() - Clock::now(); pause > 0s) {
    session.sleep(std::chrono::ceil<Duration>(pause));
  }
  retry_until_locked(session, copy.relation.name, copy.swap_wait, [&](int) {
    Transaction transaction(session.db);
    lock_workspace(session.db, copy.relation.name, Sharing::shared);
    check_runner(session.db, copy);
    session.db.run("SET LOCAL synchronous_commit = off");
    work();
    commit_and_pace(session.db, copy, transaction);
  });
}

void source_transaction(Session& session, const TableCopy& copy, const std::function<void()>& work) {
  copy_transaction(session, copy, [&] {
    check_source(session.db, copy, false);
    work();
  });
}

OwnerRights copy_rights(Connection& db, const TableCopy& copy) {
  return {db, copy.server, copy.target, Access::write};
}

void on_users_path(Connection& db, const TableCopy& copy, const std::function<void()>& work) {
  db.run("SET LOCAL search_path = " + copy.search_path);
  work();
  db.run(own_search_path);
}

void run_tasks(Session& session, const TableCopy& copy, std::string_view stage, const Tasks& tasks) {
  std::atomic<std::int64_t> done = 0;
  in_parallel(session, tasks.size(), [&](Session& worker, std::size_t task) {
    copy.report(stage, done, std::ssize(tasks));
    tasks[task](worker);
    ++done;
  });
}

}  // namespace ebbkeep::online
