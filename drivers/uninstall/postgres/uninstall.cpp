#include <fmt/core.h>

#include "core/text/append.h"
#include "core/text/text.h"
#include "drivers/partition/partition.h"
#include "drivers/timescale/native_job_schedule.h"
#include "drivers/uninstall/dialects.h"

namespace ebbkeep::postgres {
namespace {

std::set<std::string> own_tables(Session& session) {
  const std::set<std::string> own = own_names(session, "state/postgres/");
  std::set<std::string> tables;
  for (const Row& row : session.db.rows(
           "SELECT relname FROM pg_class WHERE relnamespace = to_regnamespace('ebbkeep') AND relkind = 'r'")) {
    if (own.contains(row["relname"].text())) tables.insert(row["relname"].text());
  }
  return tables;
}

/// Native jobs on integer time call a clock function, so each table gets a copy of ebbkeep's in its own schema.
void move_clocks(Session& session, UninstallPlan& plan) {
  std::set<std::string> copied;
  for (const Row& row : session.db.rows(sql_file("uninstall/postgres/clocks.sql"))) {
    const std::string& copy = row["copy"].text();
    if (row["taken"].flag() && row["existing_body"].maybe_text() != row["body"].text()) {
      plan.obstacles.push_back(
          {fmt::format("{} needs a clock function, and the name {}() is taken", row["hypertable"].text(), copy),
           "give the table a clock of your own with set_integer_now_func"});
    } else if (!row["taken"].flag() && copied.insert(copy).second) {
      plan.sql.push_back(fmt::format("CREATE FUNCTION {}() RETURNS {} LANGUAGE sql STABLE {}", copy,
                                     row["result"].text(), row["body"].text()));
      plan.sql.push_back(fmt::format("GRANT EXECUTE ON FUNCTION {}() TO PUBLIC", copy));
      plan.sql.push_back(fmt::format("ALTER FUNCTION {}() OWNER TO {}", copy, row["owner"].text()));
    }
    plan.sql.push_back(fmt::format("SELECT set_integer_now_func({}, {}, replace_if_exists => true)",
                                   session.db.literal(row["hypertable"]), session.db.literal(copy)));
    plan.notes.push_back(
        fmt::format("the native jobs of {} take the time from {}() afterwards", row["hypertable"].text(), copy));
  }
}

void check_unfinished_work(Connection& db, const std::set<std::string>& tables, UninstallPlan& plan) {
  if (tables.contains("conversions")) {
    for (const Row& row : db.rows("SELECT schema_name, table_name, workspace, old_table FROM ebbkeep.conversions")) {
      const std::string table = to_string(QualifiedName{row["schema_name"].text(), row["table_name"].text()});
      if (!row["workspace"].null()) {
        plan.obstacles.push_back({"an unfinished copy of " + table + " is in the schema " + row["workspace"].text(),
                                  "finish the command that made it, or run ebbkeep cleanup " + shell_word(table)});
      } else if (!row["old_table"].null()) {
        plan.notes.push_back(fmt::format("{}, which the conversion of {} kept, stays", row["old_table"].text(), table));
      }
    }
  }
  if (!tables.contains("paused_jobs")) return;
  for (const Row& row : db.rows("SELECT job_id FROM ebbkeep.paused_jobs")) {
    plan.obstacles.push_back(
        {"a pause has stopped retention job " + row["job_id"].text() + ", and nothing would restart it",
         "run ebbkeep resume"});
  }
}

/// CASCADE is safe here, because anything outside the schema that it would reach is an obstacle.
void drop_objects(Session& session, UninstallPlan& plan) {
  Connection& db = session.db;
  for (const Row& row : db.rows(sql_file("uninstall/postgres/dependents.sql"))) {
    plan.obstacles.push_back({row["dependent"].text() + " uses " + row["used"].text(), "drop or change it first"});
  }
  const std::set<std::string> own = own_names(session, "");
  for (const Row& row : db.rows(sql_file("uninstall/postgres/objects.sql"))) {
    const std::string object = row["type"].text() + " " + row["identity"].text();
    if (row["foreign_routine"].flag() || (!row["relname"].null() && !own.contains(row["relname"].text()))) {
      plan.obstacles.push_back({object + " is not ebbkeep's", "move it to another schema, or drop it"});
      continue;
    }
    plan.objects.push_back(object);
    plan.sql.push_back(fmt::format("DROP {} IF EXISTS {} CASCADE", row["type"].text(), row["identity"].text()));
  }
  if (db.value("SELECT pg_has_role(nspowner, 'USAGE') FROM pg_namespace WHERE nspname = 'ebbkeep'").flag()) {
    plan.objects.emplace_back("schema ebbkeep");
    plan.sql.emplace_back("DROP SCHEMA ebbkeep");
  } else {
    plan.notes.emplace_back("the schema ebbkeep belongs to another role, and stays, empty");
  }
}

void plan_drop(Session& session, const Server& server, const std::set<std::string>& tables, UninstallPlan& plan) {
  check_unfinished_work(session.db, tables, plan);
  append(plan.obstacles, partition::unfinished(session, server));
  if (server.has_hypertables()) move_clocks(session, plan);
  append(plan.sql, reschedule_jobs_sql(session, server));
  drop_objects(session, plan);
}

void lock(Session& session, const std::vector<std::string>& tables) {
  session.db.run("LOCK TABLE " + join(tables));
}

}  // namespace

const UninstallDialect uninstall_dialect{own_tables, plan_drop, lock, ""};

}  // namespace ebbkeep::postgres
