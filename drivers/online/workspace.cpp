// Making, resuming and removing the schema in which a conversion works.
#include <limits>

#include <fmt/format.h>

#include "core/text/text.h"
#include "drivers/catalog/inspect.h"
#include "drivers/online/table_copy.h"
#include "drivers/timescale/ddl.h"

namespace ebbkeep::online {
namespace {

/// Runs the statements that a query returns.
void run_generated(Connection& db, std::string_view query, const Parameters& parameters) {
  for (const Row& row : db.rows(query, parameters)) db.run(row[0].text());
}

/// The table's columns and size as they are now, which may be later than the plan saw them.
void observe_source(Session& session, TableCopy& job) {
  Relation relation = observe(session, job.server, {job.relation.name}).at(0);
  if (relation.kind != RelationKind::table || relation.column(job.time_column) == nullptr) {
    throw std::runtime_error("it changed after the conversion was planned; run ensure again");
  }
  job.relation = std::move(relation);
}

void create_copy(Connection& db, const Table& table, const TableCopy& job) {
  db.run("CREATE SCHEMA " + db.quote(job.workspace));
  db.run(join(read_definition(db, job.relation.oid, job.workspace).create, ";\n"));
  const QualifiedName twin{job.workspace, job.relation.name.name};
  db.run(join(hypertable_sql(table, twin, false), ";\n"));
  run_generated(db, "SELECT 'DROP INDEX ' || indexrelid::regclass FROM pg_index WHERE indrelid = $1::text::regclass",
                {db.quote(twin)});
  db.run("ALTER TABLE " + db.quote(twin) + " RENAME TO ebbkeep_copy");
}

void create_log(Connection& db, const TableCopy& job) {
  const std::string workspace = db.quote(job.workspace);
  const std::string& type = job.relation.column(job.time_column)->type;
  const std::string body = fmt::format(fmt::runtime(sql_file("online/capture.sql")), fmt::arg("workspace", workspace),
                                       fmt::arg("time_type", type), fmt::arg("time", job.time()));
  db.run(fmt::format(fmt::runtime(sql_file("online/workspace.sql")), fmt::arg("workspace", workspace),
                     fmt::arg("time_type", type), fmt::arg("body", db.literal(body))));
  run_generated(db, sql_file("online/private.sql"), {workspace});
}

void begin(Session& session, const Table& table, TableCopy& job, int attempt) {
  Connection& db = session.db;
  const QualifiedName name = job.relation.name;
  Transaction transaction(db);
  enter(db, name, true);
  if (!db.rows("SELECT FROM ebbkeep.conversions WHERE schema_name = $1 AND table_name = $2", {name.schema, name.name})
           .empty()) {
    throw DatabaseError(Fault::conflict, "", "another command has just begun the conversion");
  }
  set_converting(db, name, true);
  db.run("LOCK TABLE ONLY " + job.source() + " IN SHARE UPDATE EXCLUSIVE MODE");
  observe_source(session, job);
  job.workspace = fmt::format("ebbkeep_online_{}", job.relation.oid);
  create_copy(db, table, job);
  create_log(db, job);

  // The trigger waits for every writer, so each row version beyond the heap's present end will be in the log.
  limit_lock_waits(db, lock_budget(session, attempt));
  db.run(fmt::format(
      "CREATE TRIGGER ebbkeep_capture AFTER INSERT OR UPDATE OR DELETE ON {0} FOR EACH ROW EXECUTE FUNCTION {1}(); "
      "ALTER TABLE {0} ENABLE ALWAYS TRIGGER ebbkeep_capture",
      job.source(), job.part("capture")));
  job.heap = measure_heap(db, job);
  db.run("INSERT INTO " + job.part("ebbkeep_pieces") +
             " SELECT page, least(page + $2, $1) FROM generate_series(0, $1::bigint - 1, $2::bigint) AS page",
         {job.heap.pages, pages_per_piece(job.heap, session.config.limits)});
  job.definition = read_definition(db, job.relation.oid, job.workspace);
  db.run(
      "INSERT INTO ebbkeep.conversions (schema_name, table_name, workspace, source, filenode, fingerprint, runner) "
      "VALUES ($1, $2, $3, $4::oid, pg_relation_filenode($4::oid), $5, $6)",
      {name.schema, name.name, job.workspace, job.relation.oid, job.definition.fingerprint(), job.runner});
  transaction.commit();
}

/// Takes over a conversion whose copy still fits the table.
bool resume(Session& session, TableCopy& job) {
  Connection& db = session.db;
  const QualifiedName name = job.relation.name;
  Transaction transaction(db);
  enter(db, name, true);
  db.run("LOCK TABLE ONLY " + job.source() + " IN ACCESS SHARE MODE");
  observe_source(session, job);
  const std::vector<Row> found = db.rows(
      "UPDATE ebbkeep.conversions SET runner = $3 WHERE schema_name = $1 AND table_name = $2 AND runner <> '' "
      "AND old_table IS NULL AND source = $4::oid AND filenode = pg_relation_filenode(source) "
      "RETURNING workspace, fingerprint",
      {name.schema, name.name, job.runner, job.relation.oid});
  if (found.empty()) return false;
  job.workspace = found[0][0].text();
  job.definition = read_definition(db, job.relation.oid, job.workspace);
  if (job.definition.fingerprint() != found[0][1].text()) return false;
  job.heap = measure_heap(db, job);
  transaction.commit();
  return true;
}

/// Takes the trigger off the table, under whatever name that now has, and stops the runner.
bool stop_capture(Session& session, const QualifiedName& table, int attempt) {
  Connection& db = session.db;
  Transaction transaction(db);
  enter(db, table, true);
  const Value workspace = db.value(
      "UPDATE ebbkeep.conversions SET runner = '' WHERE schema_name = $1 AND table_name = $2 AND old_table IS NULL "
      "RETURNING workspace",
      {table.schema, table.name});
  if (workspace.null()) return false;
  const std::string function = db.quote(QualifiedName{workspace.text(), "capture"}) + "()";
  run_generated(db,
                "SELECT format('LOCK TABLE ONLY %s IN SHARE UPDATE EXCLUSIVE MODE', tgrelid::regclass) "
                "FROM pg_trigger WHERE tgfoid = to_regprocedure($1)",
                {function});
  limit_lock_waits(db, lock_budget(session, attempt));
  db.run("DROP FUNCTION IF EXISTS " + function + " CASCADE");
  transaction.commit();
  return true;
}

void drop_workspace(Connection& db, const QualifiedName& table) {
  Transaction transaction(db);
  enter(db, table, true);
  const Value workspace = db.value(
      "DELETE FROM ebbkeep.conversions WHERE schema_name = $1 AND table_name = $2 AND runner = '' RETURNING workspace",
      {table.schema, table.name});
  if (workspace.null()) return;
  db.run(fmt::format("DROP TABLE IF EXISTS {0}.ebbkeep_copy CASCADE; DROP SCHEMA IF EXISTS {0} CASCADE",
                     db.quote(workspace.text())));
  set_converting(db, table, false);
  transaction.commit();
}

}  // namespace

void set_converting(Connection& db, const QualifiedName& table, bool converting) {
  db.run("UPDATE ebbkeep.tables SET converting = $3 WHERE schema_name = $1 AND table_name = $2",
         {table.schema, table.name, converting});
}

void take_up(Session& session, const Table& table, TableCopy& job) {
  job.report("waiting for a lock");
  persist(session, [&](int attempt) {
    if (resume(session, job)) return;
    abandon(session, job.relation.name, std::numeric_limits<int>::max());
    begin(session, table, job, attempt);
  });
}

bool abandon(Session& session, const QualifiedName& table, int attempts) {
  bool found = false;
  int attempt = 0;
  with_retry(
      session, [&] { found = stop_capture(session, table, attempt++); }, attempts);
  if (found)
    with_retry(
        session, [&] { drop_workspace(session.db, table); }, attempts);
  return found;
}

}  // namespace ebbkeep::online
