#include "drivers/catalog/postgres/partman.h"

#include <map>

#include <fmt/core.h>

namespace ebbkeep {
namespace {

/// The extension's schema, and whether this role can read its configuration. `has_template` tells whether it ever took
/// on the table named by the parameters. No row without the extension.
std::vector<Row> find_extension(Session& session, const QualifiedName& table) {
  if (!session.postgres()) return {};
  return session.db.rows(
      "SELECT e.extnamespace::regnamespace AS schema, quote_ident(current_user) AS role, "
      "has_schema_privilege(e.extnamespace, 'USAGE') AND has_table_privilege(c.oid, 'SELECT') AS readable, "
      "EXISTS (SELECT FROM pg_class WHERE relnamespace = e.extnamespace "
      "AND relname = format('template_%s_%s', $1::text, $2::text)::name) AS has_template "
      "FROM pg_extension e JOIN pg_class c ON c.relnamespace = e.extnamespace AND c.relname = 'part_config' "
      "WHERE e.extname = 'pg_partman'",
      {table.schema, table.name});
}

std::vector<PartmanTable> read_config(Session& session, const std::string& schema) {
  static const std::map<std::string, TimeUnit> units{{"seconds", TimeUnit::s},
                                                     {"milliseconds", TimeUnit::ms},
                                                     {"microseconds", TimeUnit::us},
                                                     {"nanoseconds", TimeUnit::ns}};
  std::vector<PartmanTable> tables;
  for (const Row& row : session.db.rows(
           fmt::format("SELECT parent_table, control, epoch, partition_interval, premake, retention, "
                       "retention_keep_table OR retention_schema IS NOT NULL AS only_detaches FROM {}.part_config "
                       "ORDER BY 1",
                       schema))) {
    const std::string& name = row["parent_table"].text();
    const auto unit = units.find(row["epoch"].text());
    tables.push_back({.table = locate(name, Dialect::postgres, ""),
                      .control = row["control"].text(),
                      .unit = unit == units.end() ? std::nullopt : std::optional(unit->second),
                      .interval = row["partition_interval"].text(),
                      .premake = row["premake"].integer(),
                      .retention = row["retention"].maybe_text(),
                      .only_detaches = row["only_detaches"].flag(),
                      .handover = fmt::format("DELETE FROM {}.part_config WHERE parent_table = {}", schema,
                                              session.db.literal(name))});
  }
  return tables;
}

}  // namespace

std::vector<PartmanTable> read_partman(Session& session) {
  const ReadScope scope(session.db);
  const std::vector<Row> extension = find_extension(session, {});
  if (extension.empty() || !extension[0]["readable"].flag()) return {};
  return read_config(session, extension[0]["schema"].text());
}

std::optional<Problem> partman_problem(Session& session, const Relation& relation) {
  if (!relation.has_children) return std::nullopt;
  const ReadScope scope(session.db);
  const std::vector<Row> extension = find_extension(session, relation.name);
  if (extension.empty()) return std::nullopt;
  const std::string& schema = extension[0]["schema"].text();
  if (!extension[0]["readable"].flag()) {
    if (!extension[0]["has_template"].flag()) return std::nullopt;
    return Problem{"pg_partman may be maintaining it, and ebbkeep cannot read its configuration",
                   fmt::format("GRANT USAGE ON SCHEMA {0} TO {1}; GRANT SELECT ON {0}.part_config TO {1}", schema,
                               extension[0]["role"].text())};
  }
  for (const PartmanTable& table : read_config(session, schema)) {
    if (table.table == relation.name) return Problem{"pg_partman maintains it", "hand it over with: " + table.handover};
  }
  return std::nullopt;
}

}  // namespace ebbkeep
