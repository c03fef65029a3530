#include "drivers/online/table_copy.h"

#include <algorithm>
#include <limits>
#include <set>

#include <fmt/core.h>

#include "core/text/text.h"

namespace ebbkeep::online {
namespace {

using namespace std::chrono_literals;

std::string quote_postgres(std::string_view name) {
  return quote_name(Dialect::postgres, name);
}

bool hashable(const Column& column) {
  static const std::set<std::string_view> types{"bigint", "boolean", "bytea",    "character", "date",    "double",
                                                "inet",   "integer", "jsonb",    "interval",  "numeric", "real",
                                                "text",   "uuid",    "smallint", "timestamp"};
  return types.contains(std::string_view(column.type).substr(0, column.type.find_first_of(" ([")));
}

}  // namespace

std::string TableCopy::source() const {
  return quote_name(Dialect::postgres, relation.name);
}

std::string TableCopy::part(std::string_view name) const {
  return quote_postgres(workspace) + "." + quote_postgres(name);
}

std::string TableCopy::time() const {
  return quote_postgres(time_column);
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
    if (column.generated || (indexable && !hashable(column))) continue;
    values.push_back(std::string(prefix) + quote_postgres(column.name) + (hashable(column) ? "" : "::text"));
  }
  // hash_record is linear in its fields, so sums of it alone would miss values exchanged between rows.
  return fmt::format("hashint4(hash_record(ROW({})))", join(values));
}

const Index* TableCopy::key() const {
  const auto required = [&](const std::string& name) {
    const Column* column = relation.column(name);
    return column != nullptr && !column->generated && (column->not_null || name == time_column);
  };
  const auto found = std::ranges::find_if(relation.indexes, [&](const Index& index) {
    return index.unique && index.ordered && std::ranges::all_of(index.columns, required);
  });
  return found == relation.indexes.end() ? nullptr : &*found;
}

void TableCopy::report(std::string_view stage, std::int64_t done, std::int64_t total) const {
  if (progress) progress(stage, done, total);
}

HeapSize measure_heap(Connection& db, const TableCopy& job) {
  const Row row =
      db.rows("SELECT pg_relation_size($1::oid) / current_setting('block_size')::int, pg_table_size($1::oid)",
              {job.relation.oid})
          .at(0);
  return {.pages = row[0].integer(), .bytes = row[1].integer(), .rows = job.relation.estimated_rows};
}

std::string page_start(std::int64_t page) {
  return fmt::format("'({},0)'::tid", page);
}

void enter(Connection& db, const QualifiedName& table, bool alone) {
  // The styles are those in which the trigger writes the log. With row security off, a policy raises an error rather
  // than hiding rows from the copy.
  db.run(
      fmt::format("SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0; SET LOCAL row_security = off; "
                  "SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres; SET LOCAL lc_monetary = 'C'; "
                  "SET LOCAL xmloption = content; SET LOCAL array_nulls = on; SET LOCAL work_mem = '32MB'; "
                  "SELECT pg_advisory_xact_lock{}(hashtextextended({}, 0)); "
                  "SELECT set_config('lock_timeout', "
                  "(extract(epoch FROM current_setting('deadlock_timeout')::interval) + 1) || 's', true)",
                  alone ? "" : "_shared", db.literal("ebbkeep online " + db.quote(table))));
}

void limit_lock_waits(Connection& db, Duration limit) {
  db.run(fmt::format("SET LOCAL lock_timeout = {}", std::max<std::int64_t>(limit / 1ms, 1)));
}

Duration lock_budget(Session& session, int attempt) {
  const Value deadlock_timeout =
      session.db.value("SELECT (extract(epoch FROM current_setting('deadlock_timeout')::interval) * 1e6)::bigint");
  return ebbkeep::lock_budget(attempt, session.config.limits, Duration{deadlock_timeout.integer()});
}

void persist(Session& session, const std::function<void(int)>& transaction) {
  int attempt = 0;
  with_retry(
      session, [&] { transaction(attempt++); }, std::numeric_limits<int>::max());
}

void check_runner(Connection& db, const TableCopy& job) {
  const Value runner = db.value("SELECT runner FROM ebbkeep.conversions WHERE schema_name = $1 AND table_name = $2",
                                {job.relation.name.schema, job.relation.name.name});
  if (runner.null() || runner.text().empty()) throw std::runtime_error("the online conversion was abandoned meanwhile");
  if (runner.text() != job.runner) throw std::runtime_error("another command has taken over the online conversion");
}

void check_source(Connection& db, const TableCopy& job, bool thorough) {
  if (db.value("SELECT to_regclass($1)::oid", {job.source()}).maybe_integer() != job.relation.oid) {
    throw Spoiled("it was dropped or renamed during the online conversion");
  }
  db.run("LOCK TABLE ONLY " + job.source() + " IN ACCESS SHARE MODE");
  const bool rewritten = !db.value(
                                "SELECT filenode = pg_relation_filenode(to_regclass($3)) FROM ebbkeep.conversions "
                                "WHERE schema_name = $1 AND table_name = $2",
                                {job.relation.name.schema, job.relation.name.name, job.source()})
                              .flag();
  const auto now = std::chrono::steady_clock::now();
  if (thorough || rewritten || now - job.compared_at.load() > 1s) {
    job.compared_at = now;
    if (read_definition(db, job.relation.oid, job.workspace).fingerprint() != job.definition.fingerprint()) {
      throw Spoiled("its definition changed during the online conversion");
    }
  }
  if (rewritten) throw Rewritten();
}

void step_on_copy(Session& session, const TableCopy& job, const std::function<void()>& work) {
  persist(session, [&](int) {
    Transaction transaction(session.db);
    enter(session.db, job.relation.name, false);
    check_runner(session.db, job);
    // A step that a crash undoes is done again. The swap's own commit waits for all of them to reach the disk.
    session.db.run("SET LOCAL synchronous_commit = off");
    work();
    transaction.commit();
  });
}

void step(Session& session, const TableCopy& job, const std::function<void()>& work) {
  step_on_copy(session, job, [&] {
    check_source(session.db, job, false);
    work();
  });
}

void run_tasks(Session& session, const TableCopy& job, std::string_view stage, const Tasks& tasks) {
  std::atomic<std::int64_t> done = 0;
  in_parallel(session, tasks.size(), [&](Session& worker, std::size_t task) {
    job.report(stage, done, std::ssize(tasks));
    tasks[task](worker);
    ++done;
  });
}

}  // namespace ebbkeep::online
