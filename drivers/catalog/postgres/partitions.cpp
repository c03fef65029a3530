#include "drivers/catalog/partitions.h"

#include <map>

namespace ebbkeep::postgres {

std::vector<Partition> list_partitions(Session& session, const Relation& relation) {
  static const std::map<std::string, Partition::Storage> storages{{"rows", Partition::Storage::rows},
                                                                  {"compressed", Partition::Storage::compressed},
                                                                  {"partitions", Partition::Storage::partitions},
                                                                  {"unknown", Partition::Storage::unknown}};
  const ReadScope reading(session.db);
  // Bounds pass through text, and other styles write zones ambiguously.
  session.db.run("SET LOCAL DateStyle = ISO");
  const auto oid = [](const Value& value) { return static_cast<std::uint32_t>(value.integer()); };
  std::vector<Partition> partitions;
  for (const Row& row : session.db.rows(
           sql_file(relation.hypertable ? "catalog/timescale/chunks.sql" : "catalog/postgres/partitions.sql"),
           {relation.oid})) {
    partitions.push_back({.oid = oid(row["oid"]),
                          .parent_oid = oid(row["parent_oid"]),
                          .name = {row["schema"].text(), row["name"].text()},
                          .parent = {row["parent_schema"].text(), row["parent_name"].text()},
                          .storage = storages.at(row["storage"].text()),
                          .key = row["key"].maybe_text(),
                          .lower = row["lower"].maybe_text(),
                          .upper = row["upper"].maybe_text(),
                          .lower_ticks = row["lower_ticks"].maybe_integer(),
                          .upper_ticks = row["upper_ticks"].maybe_integer(),
                          .is_default = row["is_default"].flag()});
  }
  return partitions;
}

}  // namespace ebbkeep::postgres
