#include "drivers/archive/mysql/row_export.h"

#include <algorithm>
#include <map>
#include <stdexcept>

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/archive/mysql/encoding.h"
#include "drivers/db/mysql/warnings.h"
#include "drivers/db/stream.h"

namespace ebbkeep::archive::mysql {
namespace {

/// SQL for the column's text; or for its bytes, whose digits could be more than the server's max_allowed_packet.
std::string exported(const ArchivedColumn& column) {
  std::string name = quote_name(Dialect::mysql, column.name);
  switch (encoding_of(column)) {
    case Encoding::bytes:
      return column.type.ends_with("blob") ? name : fmt::format("CAST({} AS BINARY)", name);
    case Encoding::legacy:
      return fmt::format(
          "IF(CAST(CONVERT({0} USING {1}) AS BINARY) = CAST({2} AS BINARY) AND HEX(LEFT({0}, 2)) <> '5C78', {0}, "
          "CONVERT(CONCAT(CHAR(92, 120 USING ascii), HEX(CAST({2} AS BINARY))) USING utf8mb4))",
          fmt::format("CONVERT({} USING utf8mb4)", name), column.charset, name);
    case Encoding::bits:
      return fmt::format("CAST({} AS UNSIGNED)", name);
    case Encoding::single:
      return fmt::format("CAST({} AS DOUBLE)", name);
    case Encoding::text:
      break;
  }
  return name;
}

/// Throws if the export has left a warning that may be about a value.
void refuse_warnings(Connection& db, const std::vector<ArchivedColumn>& columns, const ExportQuery& query) {
  std::map<std::int64_t, std::string> found = ebbkeep::mysql::value_warnings(db);
  // These say that text has no Unicode form, which is how `exported` comes to write it as bytes.
  if (std::ranges::any_of(columns, [](const ArchivedColumn& each) { return encoding_of(each) == Encoding::legacy; })) {
    for (const std::int64_t code : {1300, 1977, 3854}) found.erase(code);
    found.erase(ebbkeep::mysql::unlisted_warnings);
  }
  if (found.empty()) return;
  // What the condition raises by itself, as over a text that is no time, alters no value.
  db.run("SELECT count(*) FROM " + query.rows);
  for (const auto& [code, message] : ebbkeep::mysql::value_warnings(db)) found.erase(code);
  if (!found.empty())
    throw std::runtime_error("its rows stay, because the server warned while exporting them: " + found.begin()->second);
}

}  // namespace

void export_rows(Connection& db, const std::vector<ArchivedColumn>& columns, const ExportQuery& query,
                 const RecordReader& reader) {
  std::vector<std::string> values;
  std::vector<std::size_t> binary;
  std::vector<std::size_t> computed;
  std::string null_flags;
  for (const ArchivedColumn& column : columns) {
    const std::string name = db.quote(column.name);
    if (encoding_of(column) == Encoding::bytes) binary.push_back(values.size());
    values.push_back(exported(column));
    if (values.back() == name) continue;
    computed.push_back(values.size() - 1);
    null_flags += fmt::format(", ISNULL({})", name);
  }
  std::vector<std::string> digits(columns.size());
  std::vector<std::optional<std::string_view>> row;
  const std::string sql =
      fmt::format("SELECT {}, {}{} FROM {}{}", join(values), query.extra, null_flags, query.rows, query.order);
  stream_rows(db, sql, [&](Record fields) {
    // The server keeps only its first few warnings, so they alone would not show every lost value.
    const Record is_null = fields.last(computed.size());
    for (std::size_t i = 0; i < computed.size(); ++i) {
      if (fields[computed[i]] || is_null[i] == "1") continue;
      throw std::runtime_error(
          fmt::format("its rows stay, because the server could not export a value of {}; raise max_allowed_packet",
                      columns[computed[i]].name));
    }
    fields = fields.first(fields.size() - computed.size());
    if (binary.empty()) return reader(fields);
    row.assign(fields.begin(), fields.end());
    for (const std::size_t position : binary) {
      const std::optional<std::string_view>& bytes = fields[position];
      if (!bytes) continue;
      append_hex(digits[position].assign("\\x"), *bytes);
      row[position] = digits[position];
    }
    reader(row);
  });
  refuse_warnings(db, columns, query);
}

}  // namespace ebbkeep::archive::mysql
