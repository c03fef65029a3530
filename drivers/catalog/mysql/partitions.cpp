#include "drivers/catalog/partitions.h"

namespace ebbkeep::mysql {
namespace {

/// The server writes the bound as SQL: a number, a quoted text or MAXVALUE.
std::optional<std::string> bound_of(const Value& description) {
  if (description.null() || description.text() == "MAXVALUE") return std::nullopt;
  const std::string& text = description.text();
  return text.starts_with('\'') ? text.substr(1, text.size() - 2) : text;
}

}  // namespace

std::vector<Partition> list_partitions(Session& session, const Relation& relation) {
  std::vector<Partition> partitions;
  for (const Row& row :
       session.db.rows("SELECT DISTINCT PARTITION_ORDINAL_POSITION AS place, PARTITION_NAME AS name, "
                       "PARTITION_EXPRESSION AS expression, PARTITION_DESCRIPTION AS description, "
                       "PARTITION_METHOD LIKE 'RANGE%' AS by_range FROM information_schema.PARTITIONS "
                       "WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = $1 AND PARTITION_NAME IS NOT NULL ORDER BY 1",
                       {relation.name.name})) {
    Partition partition{.name = {"", row["name"].text()}, .parent = relation.name};
    std::string key = row["expression"].maybe_text().value_or("");
    std::erase_if(key, [](char c) { return c == '`' || c == '"'; });
    if (row["by_range"].flag() && key.find(',') == std::string::npos) {
      partition.key = key;
      partition.lower = partitions.empty() ? std::nullopt : partitions.back().upper;
      partition.upper = bound_of(row["description"]);
    }
    partitions.push_back(partition);
  }
  return partitions;
}

}  // namespace ebbkeep::mysql
