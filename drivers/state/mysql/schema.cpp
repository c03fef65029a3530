#include "drivers/state/schema.h"

#include <string>

#include <fmt/core.h>

#include "core/text/ascii.h"
#include "drivers/db/mysql/cluster.h"
#include "drivers/state/dialects.h"

namespace ebbkeep {
namespace mysql {
namespace {

bool exists(Connection& db, const std::string& table) {
  return db
      .value("SELECT 1 FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = $1", {table})
      .flag();
}

SchemaAccess schema_access(Session& session) {
  return {.installed = exists(session.db, session.locate("ebbkeep.format").name)};
}

// DDL stalls a whole cluster, even when it finds nothing to do.
void prepare_locks(Session& session) {
  if (in_cluster(session.db) && !exists(session.db, "ebbkeep_locks")) session.db.run(create_lock_table);
}

/// Gives each `ebbkeep.x` its real name.
std::string with_own_names(const Session& session, std::string_view script) {
  constexpr std::string_view mark = "ebbkeep.";
  std::string sql;
  for (std::size_t at = script.find(mark); at != std::string_view::npos; at = script.find(mark)) {
    sql += script.substr(0, at);
    script.remove_prefix(at + mark.size());
    const std::string_view name = script.substr(0, script.find_first_not_of("abcdefghijklmnopqrstuvwxyz_"));
    sql += session.own(name);
    script.remove_prefix(name.size());
  }
  return sql.append(script);
}

/// DDL commits at once, so a migration that was interrupted finds some of its columns and indexes changed already.
void run_repeatably(Session& session, const std::string& statement) {
  // The first statement ends the transaction that held the lock, so only its lease keeps other nodes waiting.
  if (in_cluster(session.db)) take_lease(session.db, "schema");
  try {
    session.db.run(with_own_names(session, statement));
  } catch (const DatabaseError& error) {
    if (!is_among(error.code(), "1060 1061 1091")) throw;
  }
}

void migrate(Session& session, int stored) {
  for (const std::string_view script : schema_scripts(session, stored)) {
    std::string statement;
    for (const std::string_view line : split_at(script, '\n')) {
      if (trimmed(line).starts_with("--")) continue;
      statement.append(line).append("\n");
      if (!line.ends_with(';')) continue;
      run_repeatably(session, statement.substr(0, statement.size() - 2));
      statement.clear();
    }
    if (!trimmed(statement).empty()) run_repeatably(session, statement);
  }
}

/// ebbkeep's tables share the application's database, and with it its grants and its replication.
void plan_schema(Session& /*session*/, const Server& /*server*/, Plan& /*plan*/) {}

std::string grant_sql(const Server& server, std::string_view privileges) {
  return fmt::format("GRANT {} ON {}.* TO {}", privileges, quote_name(Dialect::mysql, server.database), server.user);
}

std::string grant_to_create(const Server& server) {
  return grant_sql(server, "CREATE, SELECT, INSERT, UPDATE, DELETE");
}

}  // namespace

constinit const SchemaDialect schema_dialect{schema_access, prepare_locks, migrate, plan_schema, grant_to_create};

}  // namespace mysql

void needing_grant(const Server& server, std::string_view privileges, const std::function<void()>& work) {
  try {
    work();
  } catch (const DatabaseError& error) {
    if (error.fault() != Fault::privilege || server.dialect != Dialect::mysql) throw;
    throw DatabaseError(Fault::privilege, error.code(),
                        fmt::format("{}; {}", error.what(), mysql::grant_sql(server, privileges)));
  }
}

}  // namespace ebbkeep
