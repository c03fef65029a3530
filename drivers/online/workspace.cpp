// Making, resuming and removing the schema that holds a table's copy.
#include <memory>

#include <fmt/format.h>

#include "core/text/text.h"
#include "drivers/catalog/inspect.h"
#include "drivers/online/table_copy.h"
#include "drivers/timescale/ddl.h"

namespace ebbkeep::online {
namespace {

constexpr int removal_attempts = 6;

/// The table's columns and size as they are now, which may be later than the plan saw them.
void observe_source(Session& session, TableCopy& copy) {
  Relation relation;
  on_users_path(session.db, copy, [&] { relation = observe(session, copy.server, {copy.relation.name}).at(0); });
  if (relation.kind != RelationKind::table ||
      (copy.hypertable && relation.column(copy.hypertable->time_column) == nullptr)) {
    throw std::runtime_error("it changed after the copy was planned; run the command again");
  }
  copy.relation = std::move(relation);
}

void observe_target(Connection& db, TableCopy& copy) {
  const Value oid = db.value("SELECT to_regclass($1)::oid", {copy.destination()});
  copy.target = {.name = {copy.workspace, "ebbkeep_copy"},
                 .kind = copy.hypertable ? RelationKind::hypertable : RelationKind::table,
                 .oid = static_cast<std::uint32_t>(oid.integer()),
                 .owner = copy.relation.owner};
}

void create_copy(Connection& db, const TableCopy& copy) {
  db.run("CREATE SCHEMA " + db.quote(copy.workspace));
  const Definition definition = read_definition(db, copy);
  db.run(join(definition.create, ";\n"));
  const OwnerRights rights(db, copy.server, copy.relation, Access::write);
  on_users_path(db, copy, [&] {
    for (const std::string& check : definition.checks) rights.run(check);
  });
  const QualifiedName twin{copy.workspace, copy.relation.name.name};
  if (copy.hypertable) {
    on_users_path(db, copy, [&] { db.run(join(hypertable_sql(copy.hypertable->table, twin, false), ";\n")); });
    run_generated(db,
                  "SELECT 'DROP INDEX ' || indexrelid::regclass::text AS statement FROM pg_index "
                  "WHERE indrelid = $1::text::regclass",
                  {db.quote(twin)});
  }
  db.run("ALTER TABLE " + db.quote(twin) + " RENAME TO ebbkeep_copy");
}

void create_log(Connection& db, const TableCopy& copy) {
  const std::string workspace = db.quote(copy.workspace);
  db.run(fmt::format(fmt::runtime(sql_file("online/workspace.sql")), fmt::arg("workspace", workspace)));
  define_capture(db, copy, Capture::logging);
  run_generated(db, sql_file("online/private.sql"), {workspace});
  if (const Value undone = db.value(sql_file("online/private.sql"), {workspace}); !undone.null()) {
    throw std::runtime_error("an event trigger keeps changing the copy's tables, and undoes: " + undone.text());
  }
  run_generated(db, sql_file("online/share.sql"), {workspace, copy.relation.oid});
}

void start(Session& session, TableCopy& copy, int attempt) {
  Connection& db = session.db;
  const QualifiedName name = copy.relation.name;
  Transaction transaction(db);
  lock_workspace(db, name, Sharing::exclusive);
  if (!db.rows("SELECT FROM ebbkeep.conversions WHERE schema_name = $1 AND table_name = $2", {name.schema, name.name})
           .empty()) {
    throw DatabaseError(Fault::conflict, "", "another command has just begun to copy it");
  }
  set_converting(db, name, true);
  db.run("LOCK TABLE ONLY " + copy.source() + " IN SHARE UPDATE EXCLUSIVE MODE");
  observe_source(session, copy);
  copy.workspace = fmt::format("ebbkeep_online_{}", copy.relation.oid);
  create_copy(db, copy);
  observe_target(db, copy);
  create_log(db, copy);

  // The trigger waits for every writer, so each row version beyond the heap's present end will be in the log.
  limit_lock_waits(db, lock_budget(session, attempt));
  db.run(fmt::format(
      "CREATE TRIGGER ebbkeep_capture AFTER INSERT OR UPDATE OR DELETE ON {0} FOR EACH ROW EXECUTE FUNCTION {1}(); "
      "ALTER TABLE {0} ENABLE ALWAYS TRIGGER ebbkeep_capture",
      copy.source(), copy.part("capture")));
  copy.heap = measure_heap(db, copy.relation);
  db.run("INSERT INTO " + copy.part("ebbkeep_pieces") +
             " SELECT page, least(page + $2, $1) FROM generate_series(0, $1::bigint - 1, $2::bigint) AS page",
         {copy.heap.pages, pages_per_piece(copy.heap, session.config.limits)});
  copy.definition = read_definition(db, copy);
  copy.definition_checked_at = TableCopy::Clock::now();
  db.run(
      "INSERT INTO ebbkeep.conversions (schema_name, table_name, workspace, source, filenode, fingerprint, runner, "
      "reclaiming) VALUES ($1, $2, $3, $4::oid, pg_relation_filenode($4::oid), $5, $6, $7)",
      {name.schema, name.name, copy.workspace, copy.relation.oid, copy.definition.fingerprint(), copy.runner,
       !copy.hypertable});
  check_source(db, copy, false);
  transaction.commit();
}

/// Takes over a conversion whose copy still fits the table. A workspace of format 2 lacks `ebbkeep_left`, and does not.
bool resume(Session& session, TableCopy& copy) {
  Connection& db = session.db;
  const QualifiedName name = copy.relation.name;
  Transaction transaction(db);
  lock_workspace(db, name, Sharing::exclusive);
  db.run("LOCK TABLE ONLY " + copy.source() + " IN ACCESS SHARE MODE");
  observe_source(session, copy);
  const std::vector<Row> found = db.rows(
      "UPDATE ebbkeep.conversions SET runner = $3 WHERE schema_name = $1 AND table_name = $2 AND runner <> '' "
      "AND old_table IS NULL AND NOT reclaiming AND source = $4::oid AND filenode = pg_relation_filenode(source) "
      "AND to_regclass(workspace || '.ebbkeep_copy') IS NOT NULL "
      "AND to_regclass(workspace || '.ebbkeep_left') IS NOT NULL RETURNING workspace, fingerprint",
      {name.schema, name.name, copy.runner, copy.relation.oid});
  if (found.empty()) return false;
  copy.workspace = found[0]["workspace"].text();
  copy.definition = read_definition(db, copy);
  if (copy.definition.fingerprint() != found[0]["fingerprint"].text()) return false;
  observe_target(db, copy);
  copy.heap = measure_heap(db, copy.relation);
  // Verifying needs a copy that only this command changes. A mirrored removal may have taken another of several equal
  // rows, and then only the whole log nets out.
  if (is_mirroring(db, copy)) {
    define_capture(db, copy, Capture::logging);
    db.run("LOCK TABLE " + copy.destination());
    replay(db, copy, Changes::all);
  }
  transaction.commit();
  return true;
}

/// The workspace of a copy that has not been swapped in; NULL when there is none.
Value lock_unswapped(Connection& db, const QualifiedName& table) {
  lock_workspace(db, table, Sharing::exclusive);
  return db.value(
      "SELECT workspace FROM ebbkeep.conversions WHERE schema_name = $1 AND table_name = $2 AND old_table IS NULL",
      {table.schema, table.name});
}

/// Makes the trigger do nothing and lets purge and drain go on, without a lock on the table. No command can swap the
/// copy in afterwards, and what is left of it counts as a killed `reclaim`'s, which any `ensure` removes.
void stop_capture(Connection& db, const QualifiedName& table) {
  Transaction transaction(db);
  const Value workspace = lock_unswapped(db, table);
  if (workspace.null()) return;
  db.run("UPDATE ebbkeep.conversions SET runner = '', reclaiming = true WHERE schema_name = $1 AND table_name = $2",
         {table.schema, table.name});
  db.run(fmt::format(
      "CREATE OR REPLACE FUNCTION {}.capture() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'",
      db.quote(workspace.text())));
  set_converting(db, table, false);
  transaction.commit();
}

/// Gives the copy's space back. It adds no row anywhere and needs no lock on the table, so it works on a full disk.
bool drop_copy(Connection& db, const QualifiedName& table) {
  Transaction transaction(db);
  const Value workspace = lock_unswapped(db, table);
  if (workspace.null()) return false;
  db.run("DROP TABLE IF EXISTS " + db.quote(QualifiedName{workspace.text(), "ebbkeep_copy"}) + " CASCADE");
  transaction.commit();
  return true;
}

/// Takes the trigger off the table, under whatever name that now has, and drops the rest of the workspace.
void drop_workspace(Session& session, const QualifiedName& table, int attempt) {
  Connection& db = session.db;
  Transaction transaction(db);
  const Value workspace = lock_unswapped(db, table);
  if (workspace.null()) return;
  db.run("DELETE FROM ebbkeep.conversions WHERE schema_name = $1 AND table_name = $2", {table.schema, table.name});
  set_converting(db, table, false);
  const std::string schema = db.quote(workspace.text());
  run_generated(db,
                "SELECT format('LOCK TABLE ONLY %s IN SHARE UPDATE EXCLUSIVE MODE', id::regclass) AS statement FROM ("
                "SELECT tgrelid FROM pg_trigger WHERE tgfoid = to_regprocedure($1 || '.capture()') UNION ALL "
                "SELECT oid FROM pg_class WHERE relnamespace = to_regnamespace($1) AND relkind = 'r') tables (id)",
                {schema});
  limit_lock_waits(db, lock_budget(session, attempt));
  db.run(
      fmt::format("DROP FUNCTION IF EXISTS {0}.capture() CASCADE; DROP TABLE IF EXISTS {0}.ebbkeep_copy CASCADE; "
                  "DROP SCHEMA IF EXISTS {0} CASCADE",
                  schema));
  transaction.commit();
}

}  // namespace

void set_converting(Connection& db, const QualifiedName& table, bool converting) {
  db.run("UPDATE ebbkeep.tables SET converting = $3 WHERE schema_name = $1 AND table_name = $2",
         {table.schema, table.name, converting});
}

void start_or_resume(Session& session, TableCopy& copy) {
  {
    const Transaction transaction(session.db);
    const Row row = session.db.row(
        "SELECT pg_catalog.gen_random_uuid() AS runner, pg_catalog.to_json(pg_catalog.current_schemas(false)) AS path");
    std::vector<std::string> schemas = row["path"].list();
    schemas.emplace_back("pg_temp");
    copy.runner = row["runner"].text();
    copy.search_path = quote_names(Dialect::postgres, schemas);
  }
  copy.report("waiting for a lock");
  copy.swap_wait = {};
  retry_until_locked(session, copy.relation.name, WaitLimit(session.config.limits), [&](int attempt) {
    if (copy.hypertable && resume(session, copy)) return;
    abandon(session, copy.relation.name);
    start(session, copy, attempt);
  });
}

bool abandon(Session& session, const QualifiedName& table) {
  // This can fail on a full disk, which the next step relieves.
  failure_of([&] { stop_capture(session.db, table); });
  bool found = false;
  const auto give_space_back = [&] { found = drop_copy(session.db, table); };
  with_retry(session, give_space_back, removal_attempts);
  int attempt = 0;
  const auto remove_the_rest = [&] { drop_workspace(session, table, attempt++); };
  if (found) with_retry(session, remove_the_rest, removal_attempts);
  return found;
}

std::string remove_copy(const Session& failed, const TableCopy& copy) {
  const QualifiedName& table = copy.relation.name;
  std::string removed = "the copy was removed, and the table is as it was";
  const std::string cleanup = "as does: ebbkeep cleanup " + shell_word(to_string(table));
  try {
    const std::unique_ptr<Connection> db = connect(failed.config.database, failed.config.limits.lock_timeout, {});
    Session session{*db, failed.config, {}};
    const Value runner = db->value("SELECT runner FROM ebbkeep.conversions WHERE schema_name = $1 AND table_name = $2",
                                   {table.schema, table.name});
    if (!runner.null() && runner.text() != copy.runner) return "this command has not changed the table";
    try {
      if (runner.null() || abandon(session, table)) return removed;
      return "the copy was swapped in, and the next ensure validates its foreign keys";
    } catch (const DatabaseError&) {
      if (!db->value("SELECT pg_catalog.to_regclass($1)", {copy.destination()}).null()) throw;
      return removed + "; the next ensure removes the trigger ebbkeep_capture, " + cleanup;
    }
  } catch (const DatabaseError&) {
    return "the next ensure removes the copy, " + cleanup;
  }
}

}  // namespace ebbkeep::online
