#include "core/text/text.h"
#include "drivers/db/mysql/cluster.h"
#include "drivers/uninstall/dialects.h"

namespace ebbkeep::mysql {
namespace {

/// Only names that ebbkeep's scripts create count, since a user's table may start with `ebbkeep_` too.
std::set<std::string> own_tables(Session& session) {
  std::set<std::string> existing;
  for (const Row& row : session.db.rows("SELECT TABLE_NAME AS name FROM information_schema.TABLES "
                                        "WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME LIKE '%ebbkeep%'")) {
    existing.insert(row["name"].text());
  }
  std::set<std::string> tables = own_names(session, "state/mysql/");
  std::erase_if(tables,
                [&](const std::string& name) { return !existing.contains(session.locate("ebbkeep." + name).name); });
  return tables;
}

void plan_drop(Session& session, const Server& server, const std::set<std::string>& tables, UninstallPlan& plan) {
  std::vector<std::string> quoted;
  for (const std::string& table : tables) {
    plan.objects.push_back("table " + session.locate("ebbkeep." + table).name);
    quoted.push_back(session.own(table));
  }
  plan.sql.push_back("DROP TABLE " + join(quoted));
  // Installations with other table prefixes share the table of locks, so the last one to go takes it along.
  const std::string others =
      "SELECT 1 FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() "
      "AND TABLE_NAME LIKE '%ebbkeep_format' AND TABLE_NAME <> $1";
  if (server.galera && session.db.rows(others, {session.locate("ebbkeep.format").name}).empty()) {
    plan.objects.emplace_back("table ebbkeep_locks");
    plan.sql.emplace_back("DROP TABLE IF EXISTS ebbkeep_locks");
  }
}

void lock(Session& session, const std::vector<std::string>& tables) {
  // On a Galera node, DDL under LOCK TABLES hangs for good if another node writes to a locked table.
  if (in_cluster(session.db)) return;
  session.db.run("LOCK TABLES " + join(tables, " WRITE, ") + " WRITE");
}

}  // namespace

const UninstallDialect uninstall_dialect{own_tables, plan_drop, lock, "UNLOCK TABLES"};

}  // namespace ebbkeep::mysql
