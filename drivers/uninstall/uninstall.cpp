#include "drivers/uninstall/uninstall.h"

#include <regex>

#include <fmt/core.h>

#include "core/text/embedded.h"
#include "core/text/text.h"
#include "drivers/queue/queue.h"
#include "drivers/state/schema.h"
#include "drivers/uninstall/dialects.h"

namespace ebbkeep {

const EmbeddedFiles& sql_files();

namespace {

constexpr std::string_view own_prefix = "ebbkeep.";

const UninstallDialect& dialect_of(const Session& session) {
  return for_dialect(session.db.dialect(), postgres::uninstall_dialect, mysql::uninstall_dialect);
}

/// ebbkeep's own queue may hold rows even while the configuration names another.
std::set<std::string> queues(Session& session, const std::set<std::string>& tables) {
  std::set<std::string> quoted;
  for (const std::string& table : tables) {
    if (table == "deferredwrites" || std::string(own_prefix) + table == session.config.queue.table) {
      quoted.insert(session.own(table));
    }
  }
  if (session.config.queue.table.starts_with(own_prefix)) return quoted;
  if (const Queue queue = find_queue(session); !queue.problem) quoted.insert(queue.table);
  return quoted;
}

UninstallPlan make_plan(Session& session, const Server& server, const std::set<std::string>& tables,
                        const std::set<std::string>& queue_tables) {
  UninstallPlan plan;
  if (tables.empty()) return plan;
  Connection& db = session.db;
  for (const std::string& queue : queue_tables) {
    for (const Row& row : db.rows(fmt::format("SELECT tablename, count(*) AS queued FROM {} WHERE status IN (0, 2) "
                                              "GROUP BY tablename ORDER BY tablename",
                                              queue))) {
      plan.obstacles.push_back({fmt::format("{} has {} queued", row["tablename"].maybe_text().value_or(""),
                                            counted(row["queued"].integer(), "row")),
                                "run ebbkeep drain, and ebbkeep drain --discard-failed for rows that fail"});
    }
  }
  if (tables.contains("tables")) {
    for (const Row& row : db.rows(fmt::format("SELECT name FROM {} WHERE converting", session.own("tables")))) {
      const std::string& name = row["name"].text();
      plan.obstacles.push_back({"a conversion of " + name + " is under way",
                                "finish it, or abandon it with ebbkeep cleanup " + shell_word(name)});
    }
  }
  if (tables.contains("staged_files")) {
    for (const Row& row : db.rows("SELECT DISTINCT table_name FROM " + session.own("staged_files"))) {
      plan.obstacles.push_back(
          {"an archive file of " + row["table_name"].text() + " is not published yet", "run ebbkeep purge"});
    }
  }
  dialect_of(session).plan(session, server, tables, plan);
  return plan;
}

}  // namespace

std::set<std::string> own_names(const Session& session, std::string_view folder) {
  const std::regex creation(R"(CREATE (?:OR REPLACE )?(?:TABLE|VIEW) (?:IF NOT EXISTS )?ebbkeep\.(\w+))");
  std::set<std::string> names;
  for (const auto& [path, sql] : sql_files()) {
    if (!path.starts_with(folder)) continue;
    names.insert(std::cregex_token_iterator(sql.data(), sql.data() + sql.size(), creation, 1), {});
  }
  const std::string& queue = session.config.queue.table;
  if (queue.starts_with(own_prefix)) names.insert(queue.substr(own_prefix.size()));
  return names;
}

UninstallPlan plan_uninstall(Session& session, const Server& server) {
  const ReadScope scope(session.db);
  const std::set<std::string> tables = dialect_of(session).own_tables(session);
  return make_plan(session, server, tables, queues(session, tables));
}

UninstallPlan uninstall(Session& session, const Server& server) {
  const UninstallDialect& dialect = dialect_of(session);
  UninstallPlan plan;
  const auto attempt = [&] {
    Transaction transaction(session.db);
    transaction.lock("schema");
    const std::set<std::string> tables = dialect.own_tables(session);
    if (tables.empty()) return;
    const std::set<std::string> queue_tables = queues(session, tables);
    std::set<std::string> locked = queue_tables;
    for (const std::string& table : tables) locked.insert(session.own(table));
    dialect.lock(session, {locked.begin(), locked.end()});
    plan = make_plan(session, server, tables, queue_tables);
    if (plan.obstacles.empty()) {
      for (const std::string& sql : plan.sql) session.db.run(sql);
    }
    if (!dialect.unlock.empty()) session.db.run(dialect.unlock);
    transaction.commit();
  };
  needing_grant(server, "DROP, LOCK TABLES", [&] { with_retry(session, attempt, 8); });
  return plan;
}

}  // namespace ebbkeep
