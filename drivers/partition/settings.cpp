#include "drivers/partition/settings.h"

#include <fmt/core.h>

#include "drivers/state/records.h"
#include "drivers/state/schema.h"

namespace ebbkeep::partition {

std::optional<Settings> declared_settings(const TableDeclaration& declared) {
  if (!declared.partition_interval) return std::nullopt;
  return Settings{*declared.partition_interval, declared.partition_by, declared.partitions_ahead};
}

std::map<QualifiedName, Settings> recorded_settings(Session& session, const Server& server) {
  std::map<QualifiedName, Settings> settings;
  if (server.format != current_format) return settings;
  for (const Row& row : session.db.rows(fmt::format("SELECT p.* FROM {} p JOIN {} t USING (schema_name, table_name)",
                                                    session.own("partitioning"), session.own("tables")))) {
    settings[{row["schema_name"].text(), row["table_name"].text()}] = {parse_interval(row["partition_interval"].text()),
                                                                       row["partition_by"].maybe_text(),
                                                                       row["partitions_ahead"].integer()};
  }
  return settings;
}

std::string record_settings_sql(const Session& session, const Table& table) {
  const Connection& db = session.db;
  const QualifiedName& name = table.relation.name;
  const std::optional<Settings> settings = declared_settings(table.declared);
  if (!settings) return fmt::format("DELETE FROM {} WHERE {}", session.own("partitioning"), key_sql(session, name));
  return upsert_sql(session, "partitioning", 2,
                    {{"schema_name", db.literal(name.schema)},
                     {"table_name", db.literal(name.name)},
                     {"partition_interval", db.literal(to_string(settings->interval))},
                     {"partition_by", db.literal(settings->by)},
                     {"partitions_ahead", std::to_string(settings->ahead)}});
}

}  // namespace ebbkeep::partition
