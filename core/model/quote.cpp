#include "core/model/quote.h"

#include "core/text/text.h"

namespace ebbkeep {

std::string quote_name(Dialect dialect, std::string_view identifier) {
  const std::string mark = dialect == Dialect::postgres ? "\"" : "`";
  return mark + replace_all(identifier, mark, mark + mark) + mark;
}

std::string quote_name(Dialect dialect, const QualifiedName& name) {
  if (name.schema.empty()) return quote_name(dialect, name.name);
  return quote_name(dialect, name.schema) + "." + quote_name(dialect, name.name);
}

std::string quote_names(Dialect dialect, const std::vector<std::string>& identifiers) {
  std::vector<std::string> quoted;
  quoted.reserve(identifiers.size());
  for (const std::string& identifier : identifiers) quoted.push_back(quote_name(dialect, identifier));
  return join(quoted);
}

// What a backslash means in a plain literal depends on a setting in both dialects, so none is ever left in one.
std::string quote_text(Dialect dialect, std::string_view text) {
  std::string plain = "'" + replace_all(text, "'", "''") + "'";
  if (text.find_first_of(std::string_view("\\\0", 2)) == std::string_view::npos) return plain;
  if (dialect == Dialect::postgres) return "E" + replace_all(plain, "\\", "\\\\");
  constexpr std::string_view digits = "0123456789abcdef";
  std::string hex = "_utf8mb4 X'";
  for (const char c : text) {
    hex += digits[static_cast<unsigned char>(c) / 16];
    hex += digits[static_cast<unsigned char>(c) % 16];
  }
  return hex + "'";
}

}  // namespace ebbkeep
