#include "drivers/state/schema.h"

#include <string>

#include <fmt/core.h>

#include "core/text/ascii.h"
#include "core/text/text.h"
#include "drivers/state/dialects.h"
#include "drivers/state/publications.h"

namespace ebbkeep {
namespace postgres {
namespace {

constexpr std::string_view coordinator_only = "SET LOCAL citus.enable_ddl_propagation = off";

SchemaAccess schema_access(Session& session) {
  Connection& db = session.db;
  const std::vector<Row> found = db.rows(sql_file("state/postgres/schema_access.sql"));
  if (found.empty()) return {};
  const Row& row = found[0];
  SchemaAccess access{.installed = row["installed"].flag(), .lacks_routines = !row["has_routines"].flag()};
  const std::string& me = row["me"].text();
  if (access.installed && !(row["readable"].flag() && row["writable"].flag())) {
    const std::string keeper = db.quote(row["keeper"].text());
    // Joining a superuser's role would make this one a superuser.
    access.write_problem = {
        "it belongs to the role " + keeper,
        row["keeper_is_superuser"].flag()
            ? fmt::format("connect as that role, or as that role run: SELECT ebbkeep.hand_over({})", db.literal(me))
            : fmt::format("connect as that role, or run: GRANT {} TO {}", keeper, db.quote(me))};
    if (!row["readable"].flag()) access.problem = access.write_problem;
  }
  if (!access.problem && !row["stranger"].null()) {
    access.problem = {fmt::format("the role {} owns it or a part of it, and could use that to act as {}",
                                  db.quote(row["stranger"].text()), db.quote(me)),
                      fmt::format("if that is ebbkeep's own role, connect as it or run: GRANT {} TO {}",
                                  db.quote(row["stranger"].text()), db.quote(me))};
  }
  return access;
}

std::vector<Row> grant_changes(Session& session) {
  std::string declared;
  for (const std::string_view script : state_scripts(session, "routines/")) {
    for (const std::string_view line : split_at(script, '\n')) {
      if (line.starts_with("GRANT ")) declared.append(line).append("\n");
    }
  }
  return session.db.rows(sql_file("state/postgres/grants.sql"), {declared});
}

void migrate(Session& session, int stored) {
  Connection& db = session.db;
  if (const std::optional<Problem> problem = publication_problem(session, "ebbkeep");
      problem && stored < current_format) {
    throw std::runtime_error(
        fmt::format("schema ebbkeep: {} (ebbkeep ensure --dry-run prints the SQL)", to_string(*problem)));
  }
  // Views, defaults and some functions keep what their names resolve to now.
  db.run(fmt::format("SET LOCAL search_path = pg_catalog, pg_temp; {}", coordinator_only));
  // CREATE SCHEMA IF NOT EXISTS would demand the right to create one even where a DBA has already done so.
  if (db.value("SELECT to_regnamespace('ebbkeep')").null()) db.run("CREATE SCHEMA ebbkeep");
  if (stored > 0 && stored < current_format) {
    for (const Row& row : db.rows(sql_file("state/postgres/older_copies.sql"))) db.run(row["statement"].text());
  }
  act_as_keeper(db);
  for (const std::string_view script : schema_scripts(session, stored)) db.run(script);
  for (const std::string_view script : state_scripts(session, "routines/")) db.run(script);
  for (const Row& change : grant_changes(session)) {
    if (change["possible"].flag()) db.run(change["statement"].text());
  }
}

/// One script that gives a subscriber the tables that a migration would give the publisher. Their rows come through
/// the subscription.
std::string subscriber_sql(const Session& session, int stored) {
  std::vector<std::string> lines{"BEGIN;", "CREATE SCHEMA IF NOT EXISTS ebbkeep;"};
  for (const std::string_view script : schema_scripts(session, stored)) {
    bool writes_rows = false;
    for (const std::string_view line : split_at(script, '\n')) {
      writes_rows |= line.starts_with("INSERT ") || line.starts_with("UPDATE ");
      if (!writes_rows && !line.empty() && !trimmed(line).starts_with("--")) lines.emplace_back(line);
      writes_rows &= !line.ends_with(';');
    }
  }
  lines.emplace_back("COMMIT;");
  return join(lines, "\n");
}

void plan_schema(Session& session, const Server& server, Plan& plan) {
  const SchemaAccess access = schema_access(session);
  if (access.write_problem) return plan.problems.push_back(*access.write_problem);
  if (server.format < current_format) {
    if (const std::optional<Problem> problem = publication_problem(session, "ebbkeep")) {
      plan.problems.push_back(*problem);
      plan.notes.push_back("-- Run this on each subscriber, as the subscription's owner or as ebbkeep's role.\n" +
                           subscriber_sql(session, server.format));
    }
    return;
  }
  if (access.lacks_routines) return;
  Step repair{.kind = StepKind::repair_grants, .summary = "repair the grants on ebbkeep's own objects"};
  for (const Row& change : grant_changes(session)) {
    if (change["possible"].flag()) {
      repair.sql.push_back(change["statement"].text());
    } else {
      plan.problems.push_back({"its grants are wrong, and only their owner can change them",
                               fmt::format("as {}, run: {}", change["owner"].text(), change["statement"].text())});
    }
  }
  if (repair.sql.empty()) return;
  if (server.citus) repair.sql.emplace(repair.sql.begin(), coordinator_only);
  plan.steps.push_back(std::move(repair));
}

std::string grant_to_create(const Server& server) {
  return fmt::format("GRANT CREATE ON DATABASE {} TO {}", quote_name(Dialect::postgres, server.database), server.user);
}

}  // namespace

constinit const SchemaDialect schema_dialect{schema_access, [](Session&) {}, migrate, plan_schema, grant_to_create};

}  // namespace postgres

void act_as_keeper(Connection& db) {
  db.run(fmt::format(
      "{}; SELECT set_config('role', pg_get_userbyid(keeper), true) FROM (SELECT coalesce(relowner, nspowner) "
      "FROM pg_namespace n LEFT JOIN pg_class ON relnamespace = n.oid AND relname = 'format' WHERE nspname = "
      "'ebbkeep') "
      "own (keeper) WHERE pg_has_role(keeper, 'USAGE') AND pg_has_role(keeper, "
      "CASE WHEN current_setting('server_version_num')::integer < 160000 THEN 'MEMBER' ELSE 'SET' END)",
      postgres::coordinator_only));
}

}  // namespace ebbkeep
