#include "core/text/sql_statements.h"

#include <algorithm>

#include "core/text/ascii.h"

namespace ebbkeep {
namespace {

/// The length of the quotation or comment that the text starts with, and otherwise 1.
std::size_t token_length(std::string_view sql, bool backslash_escapes) {
  const auto through = [&](std::string_view end, std::size_t from) {
    return std::min(sql.find(end, from), sql.size()) + end.size();
  };
  const char first = sql.front();
  if (sql.starts_with("/*")) return through("*/", 2);
  if (first == '#' || (sql.starts_with("--") && (sql.size() == 2 || static_cast<unsigned char>(sql[2]) <= ' ')))
    return through("\n", 1);
  if (first != '\'' && first != '"' && first != '`') return 1;
  std::size_t at = 1;
  while (at < sql.size() && sql[at] != first) at += backslash_escapes && first != '`' && sql[at] == '\\' ? 2U : 1U;
  return at + 1;
}

}  // namespace

std::vector<std::string_view> mysql_statements(std::string_view sql, bool backslash_escapes) {
  std::vector<std::string_view> statements;
  while (!sql.empty()) {
    std::size_t end = 0;
    while (end < sql.size() && sql[end] != ';') end += token_length(sql.substr(end), backslash_escapes);
    if (const std::string_view statement = trimmed(sql.substr(0, end)); !statement.empty())
      statements.push_back(statement);
    sql.remove_prefix(std::min(end + 1, sql.size()));
  }
  return statements;
}

}  // namespace ebbkeep
