#include "drivers/archive/dialect.h"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/archive/file.h"

namespace ebbkeep::archive::mysql {
namespace {

/// How a value is written, where the text that the server sends would not do.
enum class Encoding {
  text,
  bytes,   ///< `\x` and hexadecimal digits, as on PostgreSQL.
  bits,    ///< A decimal number.
  single,  ///< A FLOAT as the DOUBLE of the same value, since the server prints only six of its digits.
};

Encoding encoding_of(const std::string& type) {
  const std::string name = type.substr(0, type.find_first_of("( "));
  if (name == "bit") return Encoding::bits;
  if (name == "float") return Encoding::single;
  constexpr std::array endings{"blob", "binary", "geometry", "point", "linestring", "polygon", "collection", "vector"};
  return std::ranges::any_of(endings, [&](const char* ending) { return name.ends_with(ending); }) ? Encoding::bytes
                                                                                                  : Encoding::text;
}

void append_literal(std::string& text, std::string_view value, Encoding encoding) {
  const auto only = [](std::string_view digits, const char* allowed) {
    return digits.find_first_not_of(allowed) == std::string_view::npos;
  };
  if (encoding == Encoding::bytes) {
    if (!value.starts_with("\\x") || !only(value.substr(2), "0123456789abcdefABCDEF"))
      throw StoreError("a binary value in it is not hexadecimal");
    text.append("X'").append(value.substr(2)).append("'");
  } else if (encoding == Encoding::bits) {
    if (value.empty() || !only(value, "0123456789")) throw StoreError("a BIT value in it is not a number");
    text += value;
  } else {
    text += quote_text(Dialect::mysql, value);
  }
}

class InsertLoader final : public Loader {
 public:
  InsertLoader(const QualifiedName& table, std::vector<LoadedColumn> columns) : columns_(std::move(columns)) {
    std::vector<std::string> names;
    for (const LoadedColumn& column : columns_) {
      names.push_back(column.archived.name);
      encodings_.push_back(encoding_of(column.archived.type));
    }
    insert_ = fmt::format("INSERT INTO {} ({}) VALUES ", quote_name(Dialect::mysql, table),
                          quote_names(Dialect::mysql, names));
  }

  void append(std::string& text, Record row) const override {
    text += text.empty() ? "(" : ",(";
    for (std::size_t i = 0; i < columns_.size(); ++i) {
      const std::optional<std::string_view>& value = row[columns_[i].position];
      value ? append_literal(text, *value, encodings_[i]) : void(text += "NULL");
      text += ',';
    }
    text.back() = ')';
  }

  // Otherwise a row whose id is 0 would be renumbered, and a date such as 30 February refused.
  void load(Session& session, const std::string& text) const override {
    session.db.run(
        "SET @ebbkeep_mode = @@sql_mode, sql_mode = CONCAT(@@sql_mode, ',NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES')");
    session.db.run(insert_ + text + "; SET sql_mode = @ebbkeep_mode");
  }

 private:
  std::vector<LoadedColumn> columns_;
  std::vector<Encoding> encodings_;
  std::string insert_;
};

class MysqlArchive final : public ArchiveDialect {
 public:
  /// Every session already runs in UTC and utf8mb4.
  void use_archive_formats(Connection& /*db*/) const override {}

  [[nodiscard]] std::string exported(const Column& column) const override {
    std::string name = quote_name(Dialect::mysql, column.name);
    switch (encoding_of(column.type)) {
      case Encoding::bytes:
        return fmt::format("CONCAT(CHAR(92, 120 USING ascii), HEX({}))", name);
      case Encoding::bits:
        return fmt::format("CAST({} AS UNSIGNED)", name);
      case Encoding::single:
        return fmt::format("CAST({} AS DOUBLE)", name);
      case Encoding::text:
        break;
    }
    return name;
  }

  [[nodiscard]] std::string version(const Relation& table, bool /*heap*/) const override {
    std::vector<std::string> values;
    values.reserve(table.columns.size());
    for (const Column& column : table.columns) {
      const bool inexact = encoding_of(column.type) == Encoding::single;
      const std::string bytes =
          fmt::format("CAST({} AS BINARY)", inexact ? exported(column) : quote_name(Dialect::mysql, column.name));
      // A number or a time holds no comma. Any other value could run into the next one, so its length comes first.
      values.push_back(column.time_kind != TimeKind::none
                           ? fmt::format("IFNULL({}, 'N'), ','", bytes)
                           : fmt::format("IFNULL(CONCAT(LENGTH({0}), ',', {0}), 'N')", bytes));
    }
    return fmt::format("CAST(CONV(LEFT(SHA2(CONCAT({}), 256), 15), 16, 10) AS SIGNED)", join(values));
  }

  [[nodiscard]] bool drops_in_transaction() const override { return false; }

  /// Only the server's own settings decide that.
  void commit_durably(Connection& /*db*/) const override {}

  [[nodiscard]] std::string_view connection_id() const override { return "CONNECTION_ID()"; }
  [[nodiscard]] std::string_view connection_query() const override {
    return "SELECT 1 FROM information_schema.PROCESSLIST WHERE ID = $1 AND ID <> CONNECTION_ID()";
  }

  // Without NULL, a server may give a TIMESTAMP the current time in place of NULL.
  std::string usable_type(Connection& /*db*/, const std::string& type) const override {
    return type.starts_with("timestamp") ? type + " NULL" : type;
  }

  [[nodiscard]] std::string_view table_options() const override { return " ENGINE = InnoDB, CHARSET = utf8mb4"; }

  [[nodiscard]] std::unique_ptr<Loader> loader(const QualifiedName& table,
                                               std::vector<LoadedColumn> columns) const override {
    return std::make_unique<InsertLoader>(table, std::move(columns));
  }
};

}  // namespace

const ArchiveDialect& archive_dialect() {
  static const MysqlArchive dialect;
  return dialect;
}

}  // namespace ebbkeep::archive::mysql
