#include "drivers/archive/dialect.h"

#include <algorithm>
#include <array>
#include <map>

#include <fmt/core.h>

#include "core/text/ascii.h"
#include "core/text/text.h"
#include "drivers/archive/file.h"

namespace ebbkeep::archive::mysql {
namespace {

/// How a value is written, where the text that the server sends would not do.
enum class Encoding {
  text,
  bytes,   ///< `\x` and hexadecimal digits, as on PostgreSQL.
  bits,    ///< A decimal number.
  legacy,  ///< As text if Unicode gives the same bytes back, and the text does not start with `\x`. Else as `bytes`.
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

Encoding encoding_of(const ArchivedColumn& column) {
  const bool maps_to_unicode = column.charset.empty() || is_among(column.charset, "latin1 utf8 utf8mb3");
  return maps_to_unicode ? encoding_of(column.type) : Encoding::legacy;
}

bool is_charset_name(std::string_view name) {
  return std::ranges::all_of(name, [](char c) { return is_letter(c) || is_digit(c); });
}

void append_literal(std::string& text, std::string_view value, Encoding encoding, const std::string& charset) {
  const auto only = [](std::string_view digits, const char* allowed) {
    return digits.find_first_not_of(allowed) == std::string_view::npos;
  };
  if (encoding == Encoding::bytes || (encoding == Encoding::legacy && value.starts_with("\\x"))) {
    if (encoding == Encoding::legacy) text.append("_").append(charset).append(" ");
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
      if (!is_charset_name(column.archived.charset)) throw StoreError("its manifest names no character set");
      encodings_.push_back(encoding_of(column.archived));
    }
    insert_ = fmt::format("INSERT INTO {} ({}) VALUES ", quote_name(Dialect::mysql, table),
                          quote_names(Dialect::mysql, names));
  }

  void append(std::string& text, Record row) const override {
    text += text.empty() ? "(" : ",(";
    for (std::size_t i = 0; i < columns_.size(); ++i) {
      const std::optional<std::string_view>& value = row[columns_[i].position];
      value ? append_literal(text, *value, encodings_[i], columns_[i].archived.charset) : void(text += "NULL");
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

  [[nodiscard]] std::string exported(const ArchivedColumn& column) const override {
    std::string name = quote_name(Dialect::mysql, column.name);
    std::string bytes = fmt::format("CONCAT(CHAR(92, 120 USING ascii), HEX(CAST({} AS BINARY)))", name);
    switch (encoding_of(column)) {
      case Encoding::bytes:
        return bytes;
      case Encoding::legacy:
        return fmt::format(
            "IF(CAST(CONVERT({0} USING {1}) AS BINARY) = CAST({2} AS BINARY) AND HEX(LEFT({0}, 2)) <> '5C78', {0}, "
            "CONVERT({3} USING utf8mb4))",
            fmt::format("CONVERT({} USING utf8mb4)", name), column.charset, name, bytes);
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
      const std::string name = quote_name(Dialect::mysql, column.name);
      // CONCAT_WS skips NULL. A number or a time holds no comma. Any other value could run into the next one, so its
      // length comes first.
      values.push_back("ISNULL(" + name + ")");
      if (encoding_of(column.type) == Encoding::single) {
        values.push_back(exported({column.name, column.type}));
      } else {
        values.push_back(column.time_kind != TimeKind::none
                             ? name
                             : fmt::format("LENGTH(CAST({0} AS BINARY)), CAST({0} AS BINARY)", name));
      }
    }
    return fmt::format("CAST(CONV(LEFT(SHA2(CONCAT_WS(_binary ',', {}), 256), 15), 16, 10) AS SIGNED)", join(values));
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
    return std::make_unique<InsertLoader>(table, std::move(columns));
  }
};

}  // namespace

const ArchiveDialect& archive_dialect() {
  static const MysqlArchive dialect;
  return dialect;
}

}  // namespace ebbkeep::archive::mysql
