#include "drivers/archive/dialect.h"

#include <algorithm>
#include <map>

#include "drivers/archive/mysql/encoding.h"
#include "drivers/archive/mysql/insert_loader.h"
#include "drivers/archive/mysql/row_export.h"
#include "drivers/retention/dialect.h"

namespace ebbkeep::archive::mysql {
namespace {

class MysqlArchive final : public ArchiveDialect {
 public:
  /// Every session already runs in UTC and utf8mb4.
  void use_archive_formats(Connection& /*db*/) const override {}

  std::vector<ArchivedColumn> archived_columns(Connection& db, const Relation& table) const override {
    std::map<std::string, std::string> charsets;
    for (const Row& row : db.rows("SHOW FULL COLUMNS FROM " + db.quote(table.name))) {
      // A collation's name starts with that of its character set.
      const std::string collation = row["Collation"].maybe_text().value_or("");
      if (!collation.starts_with("utf8mb4")) charsets[row["Field"].text()] = collation.substr(0, collation.find('_'));
    }
    std::vector<ArchivedColumn> columns;
    columns.reserve(table.columns.size());
    for (const Column& column : table.columns) {
      // MariaDB ends the type of a COMPRESSED column with a comment.
      const std::size_t end = column.type.ends_with("*/") ? column.type.rfind(" /*") : std::string::npos;
      columns.push_back({column.name, column.type.substr(0, end), charsets[column.name]});
    }
    return columns;
  }

  void export_rows(Connection& db, const std::vector<ArchivedColumn>& columns, const ExportQuery& query,
                   const RecordReader& reader) const override {
    mysql::export_rows(db, columns, query, reader);
  }

  [[nodiscard]] std::string version(const Relation& table, bool /*heap*/) const override {
    return retention::mysql::row_access().row_hash(table);
  }

  [[nodiscard]] bool drops_in_transaction() const override { return false; }

  /// Only the server's own settings decide that.
  void commit_durably(Connection& /*db*/) const override {}

  [[nodiscard]] std::string_view connection_id() const override { return "CONNECTION_ID()"; }
  [[nodiscard]] std::string_view connection_ids() const override {
    return "SELECT ID FROM information_schema.PROCESSLIST";
  }

  std::optional<std::string> usable_type(Connection& /*db*/, const ArchivedColumn& column) const override {
    // The catalog shows some characters of an ENUM's labels as question marks.
    if (column.type.find('?') != std::string::npos || !is_charset_name(column.charset)) return std::nullopt;
    if (!column.charset.empty()) return column.type + " CHARACTER SET " + column.charset;
    // Without NULL, a server may give a TIMESTAMP the current time in place of NULL.
    return column.type.starts_with("timestamp") ? column.type + " NULL" : column.type;
  }

  [[nodiscard]] std::string_view catch_all_type(const std::vector<std::string>& types) const override {
    const auto binary = [](const std::string& type) { return encoding_of(type) == Encoding::bytes; };
    return std::ranges::any_of(types, binary) ? "longblob" : "longtext";
  }

  [[nodiscard]] std::string_view table_options() const override { return " ENGINE = InnoDB, CHARSET = utf8mb4"; }

  std::unique_ptr<Loader> loader(Connection& /*db*/, const QualifiedName& table,
                                 std::vector<LoadedColumn> columns) const override {
    return insert_loader(table, std::move(columns));
  }
};

}  // namespace

const ArchiveDialect& archive_dialect() {
  static const MysqlArchive dialect;
  return dialect;
}

}  // namespace ebbkeep::archive::mysql
