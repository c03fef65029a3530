// Estimating the compact size of MySQL tables from their statistics and a few hundred rows.
#include "drivers/online/mysql/measure.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <variant>

#include <fmt/core.h>

#include "core/plan/planner.h"
#include "core/text/text.h"
#include "core/text/type_name.h"
#include "drivers/db/probe.h"
#include "drivers/retention/expiry_sql.h"
#include "drivers/retention/purge.h"

namespace ebbkeep::online {
namespace {

constexpr int sampled_rows = 300;
constexpr std::int64_t smallest_sampled_bytes = 256 << 10;
constexpr int key_ranges = 200;
constexpr int ids_per_range = 10;
constexpr double fewest_found_ids = 50;

/// SQL for the bytes that a column's value takes in a row.
std::string stored_width(const Connection& db, const Column& column) {
  static const std::map<std::string_view, int> fixed{
      {"tinyint", 1}, {"smallint", 2}, {"mediumint", 3}, {"int", 4},       {"bigint", 8}, {"float", 4},
      {"double", 8},  {"date", 3},     {"time", 3},      {"timestamp", 4}, {"year", 1},   {"datetime", 5},
      {"enum", 1},    {"set", 2},      {"bit", 1},       {"decimal", 6},   {"uuid", 16},  {"inet6", 16}};
  const std::string_view type = base_type(column.type);
  const std::string name = db.quote(column.name);
  const auto found = fixed.find(type);
  if (found == fixed.end()) return fmt::format("COALESCE(LENGTH({}) + 1, 0)", name);
  // Two digits of a fraction of a second take one byte.
  const bool fraction =
      type.find("time") != std::string::npos && column.type.size() > type.size() + 1 && column.type[type.size()] == '(';
  const int bytes = found->second + (fraction ? (column.type[type.size() + 1] - '0' + 1) / 2 : 0);
  return fmt::format("IF({} IS NULL, 0, {})", name, bytes);
}

/// A probe for each column's average width, as a JSON array of strings.
std::string widths_query(const Connection& db, const Relation& table) {
  std::vector<std::string> averages;
  std::vector<std::string> widths;
  for (const Column& column : table.columns) {
    averages.push_back(fmt::format("CAST(COALESCE(AVG(w{}), 0) AS CHAR)", widths.size()));
    widths.push_back(fmt::format("{} AS w{}", stored_width(db, column), widths.size()));
  }
  return fmt::format("SELECT JSON_ARRAY({}) FROM (SELECT {} FROM {} LIMIT {}) s", join(averages), join(widths),
                     db.quote(table.name), sampled_rows);
}

CompactSize compact_size(const Relation& table, const std::vector<std::string>& averages, double rows) {
  std::map<std::string, double> widths;
  double row = 0;
  for (std::size_t i = 0; i < table.columns.size(); ++i)
    row += widths[table.columns[i].name] = std::stod(averages.at(i));
  const auto key_width = [&](const Index& index) {
    double sum = 0;
    for (const std::string& column : index.columns) sum += column.empty() ? 16 : widths[column];
    return sum;
  };
  // Each entry of a secondary index holds the primary key, or a row id of six bytes.
  const Index* primary = table.primary_key();
  std::vector<double> entries;
  for (const Index& index : table.indexes) {
    if (!index.primary) entries.push_back(key_width(index) + (primary != nullptr ? key_width(*primary) : 6));
  }
  return compact_innodb_size(rows, row + (primary != nullptr ? 0 : 6), entries);
}

struct TableFile {
  std::int64_t bytes = 0;
  double rows = 0;
};

/// DATA_FREE is that of the whole tablespace, so it counts only where a table has one of its own.
std::map<std::string, TableFile> read_files(Session& session, const Catalog& catalog) {
  std::vector<std::string> names;
  for (const Table& table : catalog.tables) names.push_back(session.db.literal(table.relation.name.name));
  // Oracle MySQL would give figures that are up to a day old.
  if (!catalog.server.mariadb) session.db.run("SET SESSION information_schema_stats_expiry = 0");
  std::map<std::string, TableFile> files;
  for (const Row& row : session.db.rows(
           "SELECT TABLE_NAME AS name, COALESCE(TABLE_ROWS, 0) AS table_rows, DATA_LENGTH + INDEX_LENGTH + "
           "IF(ENGINE = 'InnoDB' AND @@innodb_file_per_table, DATA_FREE, 0) AS bytes FROM information_schema.TABLES "
           "WHERE TABLE_SCHEMA = DATABASE() AND DATA_LENGTH IS NOT NULL AND TABLE_NAME IN (" +
           join(names) + ")")) {
    files[row["name"].text()] = {row["bytes"].integer(), row["table_rows"].real()};
  }
  return files;
}

/// The server's estimates of rows can be wrong by half. Where the key is a serial number, short ranges of it, evenly
/// spread, count the rows and those that stay far better.
void count_by_key(Session& session, const Server& server, const Table& table, PartSpace& part) {
  const Index* key = table.relation.primary_key();
  const Column* id = key != nullptr ? table.relation.column(key->columns.front()) : nullptr;
  if (id == nullptr || !id->is_integer() || (key->columns.size() > 1 && !id->has_default)) return;
  std::string expired = "false";
  if (table.declared.expiry.retention && table.time() && defects(table, server).empty()) {
    const auto terms = expected_expiry_sql(session, table, server.now);
    if (const auto* sql = std::get_if<ExpirySql>(&terms)) expired = sql->expired;
  }
  const auto ask_pair = [&](const std::string& first, const std::string& second, const std::string& where) {
    const Value pair =
        probe(session, {fmt::format("SELECT JSON_ARRAY(CONCAT(COALESCE({}, 0)), CONCAT(COALESCE({}, 0))) "
                                    "FROM {} WHERE {}",
                                    first, second, session.db.quote(table.relation.name), where)})
            .at(0)
            .value;
    return pair.null() ? std::pair(0.0, 0.0) : std::pair(std::stod(pair.list().at(0)), std::stod(pair.list().at(1)));
  };
  const std::string column = session.db.quote(id->name);
  const auto [least, greatest] = ask_pair("MIN(" + column + ")", "MAX(" + column + ")", "true");
  const double stride = std::max<double>((greatest - least + 1) / key_ranges, ids_per_range);
  std::vector<std::string> ranges;
  for (int range = 0; range < key_ranges; ++range) {
    const double first = std::floor(least + range * stride + (stride - ids_per_range) / 2);
    ranges.push_back(fmt::format("{} BETWEEN {:.0f} AND {:.0f}", column, first, first + ids_per_range - 1));
  }
  const auto [found, staying] = ask_pair("COUNT(*)", "SUM((" + expired + ") IS NOT TRUE)", join(ranges, " OR "));
  if (found < fewest_found_ids) return;
  part.rows = found * stride / ids_per_range;
  part.staying_rows = staying * stride / ids_per_range;
}

}  // namespace

std::vector<TableSpace> measure_innodb(Session& session, const Catalog& catalog) {
  std::vector<TableSpace> spaces(catalog.tables.size());
  if (spaces.empty()) return spaces;
  const std::map<std::string, TableFile> files = read_files(session, catalog);
  Catalog large{catalog.server};
  std::vector<TableSpace*> large_spaces;
  for (std::size_t i = 0; i < spaces.size(); ++i) {
    const Relation& relation = catalog.tables[i].relation;
    const auto file = files.find(relation.name.name);
    if (file == files.end() || !relation.name.schema.empty()) continue;
    const auto [bytes, rows] = file->second;
    spaces[i] = {bytes, std::vector<PartSpace>{{relation.name, bytes, {bytes}, rows, rows}}};
    if (bytes < smallest_sampled_bytes) continue;
    large.tables.push_back(catalog.tables[i]);
    large_spaces.push_back(&spaces[i]);
  }
  const std::vector<Backlog> backlogs = measure_backlog(session, large);
  for (std::size_t i = 0; i < backlogs.size(); ++i) {
    const Relation& relation = large.tables[i].relation;
    TableSpace& space = *large_spaces[i];
    const Answer widths = probe(session, {widths_query(session.db, relation)}).at(0);
    if (widths.error) {
      space = {.file_bytes = space.file_bytes, .error = widths.error};
      continue;
    }
    PartSpace& part = space.parts.value().front();
    part.staying_rows = std::max(part.rows - static_cast<double>(backlogs[i].rows.value_or(0)), 0.0);
    count_by_key(session, catalog.server, large.tables[i], part);
    part.compact = compact_size(relation, widths.value.list(), part.staying_rows);
    part.compact.bytes = std::min(part.compact.bytes, part.bytes);
  }
  return spaces;
}

}  // namespace ebbkeep::online
