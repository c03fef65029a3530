#include "drivers/state/schema.h"

#include <fmt/core.h>

#include "core/text/embedded.h"
#include "drivers/state/dialects.h"

namespace ebbkeep {

const EmbeddedFiles& sql_files();

namespace {

const SchemaDialect& schema_dialect(Dialect dialect) {
  return for_dialect(dialect, postgres::schema_dialect, mysql::schema_dialect);
}

SchemaAccess require_access(Session& session, bool to_write) {
  SchemaAccess access = schema_dialect(session.db.dialect()).access(session);
  if (const std::optional<Problem>& problem = to_write && !access.problem ? access.write_problem : access.problem) {
    throw DatabaseError(Fault::privilege, "42501", "schema ebbkeep: " + to_string(*problem));
  }
  return access;
}

int read_format(Session& session, const SchemaAccess& access) {
  if (!access.installed) return 0;
  const std::int64_t format =
      session.db.value("SELECT coalesce(max(version), 0) FROM " + session.own("format")).integer();
  if (format > current_format) {
    throw std::runtime_error(
        fmt::format("ebbkeep's tables have format {}, and this release reads up to format {}; upgrade ebbkeep", format,
                    current_format));
  }
  return static_cast<int>(format);
}

void migrate(Session& session) {
  Transaction transaction(session.db);
  transaction.lock("schema");
  const SchemaAccess access = require_access(session, true);
  const int stored = read_format(session, access);
  if (stored == current_format && !access.lacks_routines) return;
  schema_dialect(session.db.dialect()).migrate(session, stored);
  session.db.run(fmt::format("INSERT INTO {} VALUES ({}){}", session.own("format"), current_format,
                             session.sql().upsert({"version"}, {})));
  transaction.commit();
}

}  // namespace

std::vector<std::string_view> state_scripts(const Session& session, std::string_view prefix) {
  const std::string start = fmt::format("state/{}/{}", session.sql().folder(), prefix);
  std::vector<std::string_view> scripts;
  for (const auto& [path, script] : sql_files()) {
    if (path.starts_with(start)) scripts.push_back(script);
  }
  return scripts;
}

std::vector<std::string_view> schema_scripts(const Session& session, int stored) {
  std::vector<std::string_view> scripts;
  for (int format = stored + 1; format <= current_format; ++format) {
    const std::vector<std::string_view> more = state_scripts(session, fmt::format("schema/{}_", format));
    scripts.insert(scripts.end(), more.begin(), more.end());
  }
  return scripts;
}

std::optional<Problem> schema_unreadable(Session& session) {
  return schema_dialect(session.db.dialect()).access(session).problem;
}

int stored_format(Session& session) {
  // A role that may only read can run commands that only read, but not the daemon.
  return read_format(session, require_access(session, session.command == "run"));
}

Problem schema_denial(const Server& server) {
  return {fmt::format("{} may not create ebbkeep's own tables", server.user),
          schema_dialect(server.dialect).grant_to_create(server)};
}

void migrate_schema(Session& session, const std::function<Server()>& inspect) {
  const SchemaAccess access = require_access(session, true);
  // On a cluster, another node's migration aborts whatever statement of ours is in its way, even one that only reads.
  const auto attempt = [&] {
    schema_dialect(session.db.dialect()).prepare_locks(session);
    if (read_format(session, access) != current_format || access.lacks_routines) migrate(session);
  };
  try {
    with_retry(session, attempt, 10);
  } catch (const DatabaseError& error) {
    if (error.fault() != Fault::privilege) throw;
    const Problem denial = schema_denial(inspect());
    throw DatabaseError(Fault::privilege, error.code(),
                        fmt::format("{} ({}); {}", denial.fact, error.what(), denial.remedy));
  }
}

Plan plan_own_objects(Session& session, const Server& server) {
  Plan plan{.name = "ebbkeep", .declared = false, .form = "schema"};
  schema_dialect(server.dialect).plan(session, server, plan);
  return plan;
}

}  // namespace ebbkeep
