#include "drivers/archive/mysql/insert_loader.h"

#include <algorithm>
#include <array>
#include <stdexcept>

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/archive/file.h"
#include "drivers/archive/mysql/encoding.h"

namespace ebbkeep::archive::mysql {
namespace {

/// A longer value reaches the server in pieces, apart from its INSERT.
constexpr std::size_t longest_literal = std::size_t{256} << 10;
constexpr std::size_t piece_digits = std::size_t{2} << 20;

/// In the text of rows, a pair of these encloses what no literal can say: the hexadecimal digits of a long value, or
/// nothing for the error value of an ENUM. No literal holds this character.
constexpr char fence = '\0';

void append_literal(std::string& text, std::string_view value, Encoding encoding, const std::string& charset) {
  const auto only = [](std::string_view digits, const char* allowed) {
    return digits.find_first_not_of(allowed) == std::string_view::npos;
  };
  const bool is_long = value.size() > longest_literal;
  if (encoding == Encoding::bytes || (encoding == Encoding::legacy && value.starts_with("\\x"))) {
    if (!value.starts_with("\\x") || !only(value.substr(2), "0123456789abcdefABCDEF"))
      throw StoreError("a binary value in it is not hexadecimal");
    const bool legacy = encoding == Encoding::legacy;
    if (is_long) {
      text += fmt::format("CONVERT({0}{1}{0} USING {2})", fence, value.substr(2), legacy ? charset : "binary");
      return;
    }
    if (legacy) text.append("_").append(charset).append(" ");
    text.append("X'").append(value.substr(2)).append("'");
  } else if (encoding == Encoding::bits) {
    if (value.empty() || !only(value, "0123456789")) throw StoreError("a BIT value in it is not a number");
    text += value;
  } else if (is_long) {
    append_hex(text.append("CONVERT(") += fence, value);
    (text += fence) += " USING utf8mb4)";
  } else {
    text += quote_text(Dialect::mysql, value);
  }
}

/// Whether the empty string is the type's error value, which a write outside strict mode leaves in an ENUM.
bool empty_is_error(const std::string& type) {
  constexpr std::array empty_labels{"('')", "('',", ",'',", ",'')"};
  return type.starts_with("enum(") &&
         std::ranges::none_of(empty_labels, [&](const char* label) { return type.find(label) != std::string::npos; });
}

void set_variable(Connection& db, const std::string& variable, std::string_view digits) {
  db.run(fmt::format("SET {} = X''", variable));
  for (std::size_t at = 0; at < digits.size(); at += piece_digits)
    db.run(fmt::format("SET {0} = CONCAT({0}, X'{1}')", variable, digits.substr(at, piece_digits)));
  if (db.value(fmt::format("SELECT LENGTH({})", variable)).maybe_integer() != std::ssize(digits) / 2) {
    throw std::runtime_error(fmt::format("a value of {} is over the server's max_allowed_packet; raise that",
                                         format_bytes(std::ssize(digits) / 2)));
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
      has_error_value_.push_back(empty_is_error(column.archived.type) && empty_is_error(column.target_type));
    }
    insert_ = fmt::format("INSERT INTO {} ({}) VALUES ", quote_name(Dialect::mysql, table),
                          quote_names(Dialect::mysql, names));
  }

  void append(std::string& text, Record row) const override {
    text += text.empty() ? "(" : ",(";
    for (std::size_t i = 0; i < columns_.size(); ++i) {
      const std::optional<std::string_view>& value = row[columns_[i].position];
      if (!value) {
        text += "NULL";
      } else if (value->empty() && has_error_value_[i]) {
        text.append(2, fence);
      } else {
        append_literal(text, *value, encodings_[i], columns_[i].archived.charset);
      }
      text += ',';
    }
    text.back() = ')';
  }

  void load(Session& session, const std::string& text) const override {
    Connection& db = session.db;
    std::string insert = insert_;
    std::string reset = "SET sql_mode = @ebbkeep_mode";
    std::int64_t error_values = 0;
    std::size_t variables = 0;
    std::size_t at = 0;
    for (std::size_t open = text.find(fence); open != std::string::npos; open = text.find(fence, at)) {
      insert.append(text, at, open - at);
      at = text.find(fence, open + 1) + 1;
      const std::string_view digits = std::string_view(text).substr(open + 1, at - open - 2);
      if (digits.empty()) {
        insert += "''";
        ++error_values;
      } else {
        const std::string variable = fmt::format("@ebbkeep_value_{}", variables++);
        set_variable(db, variable, digits);
        insert += variable;
        reset += fmt::format(", {} = NULL", variable);
      }
    }
    insert.append(text, at);
    // Without these modes, a row whose id is 0 would be renumbered, and a date such as 30 February refused. Strict mode
    // refuses error values. Outside it each raises one warning, so any further warning is about another value.
    db.run(fmt::format(
        "SET @ebbkeep_mode = @@sql_mode, sql_mode = CONCAT({}, ',NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES')",
        error_values > 0 ? "REPLACE(@@sql_mode, 'STRICT_ALL_TABLES', 'NO_ENGINE_SUBSTITUTION')" : "@@sql_mode"));
    try {
      db.run(insert);
      if (error_values > 0 && db.value("SHOW COUNT(*) WARNINGS").integer() != error_values)
        throw DatabaseError(Fault::bad_row, "", "the table would alter some of its values; restore into a new table");
    } catch (const DatabaseError& error) {
      if (!error.ends_session()) db.run(reset);
      throw;
    }
    db.run(reset);
  }

 private:
  std::vector<LoadedColumn> columns_;
  std::vector<Encoding> encodings_;
  std::vector<bool> has_error_value_;
  std::string insert_;
};

}  // namespace

std::unique_ptr<Loader> insert_loader(const QualifiedName& table, std::vector<LoadedColumn> columns) {
  return std::make_unique<InsertLoader>(table, std::move(columns));
}

}  // namespace ebbkeep::archive::mysql
