#include "drivers/state/schema.h"

#include <fmt/core.h>

#include "core/text/embedded.h"

namespace ebbkeep {

const EmbeddedFiles& sql_files();

namespace {

/// Gives each `ebbkeep.x` in a MySQL script its real name.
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
  return sql.append(script.substr(0, script.find_last_not_of("; \n") + 1));
}

void migrate(Session& session) {
  Transaction transaction(session.db);
  transaction.lock("schema");
  const int stored = stored_format(session);
  if (stored == current_format) return;
  // CREATE SCHEMA IF NOT EXISTS would demand the right to create one even where a DBA has already done so.
  if (session.postgres() && session.db.rows("SELECT FROM pg_namespace WHERE nspname = 'ebbkeep'").empty()) {
    session.db.run("CREATE SCHEMA ebbkeep");
  }
  if (session.postgres()) act_as_keeper(session.db);
  const auto run_scripts = [&](const std::string& start) {
    for (const auto& [path, script] : sql_files()) {
      if (!path.starts_with((session.postgres() ? "state/postgres/" : "state/mysql/") + start)) continue;
      session.db.run(session.postgres() ? std::string(script) : with_own_names(session, script));
    }
  };
  for (int format = stored + 1; format <= current_format; ++format) run_scripts(fmt::format("schema/{}_", format));
  run_scripts("routines/");
  session.db.run(fmt::format("INSERT INTO {} VALUES ({})", session.own("format"), current_format));
  transaction.commit();
}

}  // namespace

int stored_format(Session& session) {
  const std::string_view exists =
      session.postgres()
          ? "SELECT has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(c.oid, 'SELECT') FROM pg_class "
            "c "
            "JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = 'ebbkeep' AND relname = $1"
          : "SELECT 1 FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = $1";
  const Value readable = session.db.value(exists, {session.locate("ebbkeep.format").name});
  if (readable.null()) return 0;
  if (!readable.flag()) {
    throw DatabaseError(Fault::privilege, "42501",
                        session.db.value(sql_file("state/postgres/foreign_schema.sql")).text());
  }
  const std::int64_t format =
      session.db.value("SELECT coalesce(max(version), 0) FROM " + session.own("format")).integer();
  if (format > current_format) {
    throw std::runtime_error(
        fmt::format("ebbkeep's tables have format {}, and this release reads up to format {}; upgrade ebbkeep", format,
                    current_format));
  }
  return static_cast<int>(format);
}

void act_as_keeper(Connection& db) {
  db.run(
      "SELECT set_config('role', pg_get_userbyid(keeper), true) "
      "FROM (SELECT coalesce((SELECT relowner FROM pg_class WHERE relnamespace = n.oid AND relname = 'format'), "
      "nspowner) "
      "FROM pg_namespace n WHERE nspname = 'ebbkeep') own (keeper) WHERE pg_has_role(keeper, 'USAGE')");
}

Problem schema_denial(const Server& server) {
  const std::string database = quote_name(server.dialect, server.database);
  return {fmt::format("{} may not create ebbkeep's own tables", server.user),
          server.dialect == Dialect::postgres
              ? fmt::format("GRANT CREATE ON DATABASE {} TO {}", database, server.user)
              : fmt::format("GRANT CREATE, SELECT, INSERT, UPDATE, DELETE ON {}.* TO {}", database, server.user)};
}

void needing_grant(const Server& server, std::string_view privileges, const std::function<void()>& work) {
  try {
    work();
  } catch (const DatabaseError& error) {
    if (error.fault() != Fault::privilege || server.dialect != Dialect::mysql) throw;
    throw DatabaseError(Fault::privilege, error.code(),
                        fmt::format("{}; GRANT {} ON {}.* TO {}", error.what(), privileges,
                                    quote_name(server.dialect, server.database), server.user));
  }
}

void migrate_schema(Session& session) {
  if (stored_format(session) == current_format) return;
  const auto attempt = [&] { migrate(session); };
  with_retry(session, attempt, 10);
}

}  // namespace ebbkeep
