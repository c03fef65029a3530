#include "core/text/sql_words.h"

#include <algorithm>
#include <vector>

#include "core/text/ascii.h"

namespace ebbkeep {
namespace {

constexpr std::size_t none = std::string_view::npos;

bool in_word(char c) {
  return is_letter(c) || is_digit(c) || c == '_' || c == '$' || static_cast<unsigned char>(c) >= 0x80;
}

/// The length of the text up to and including `end`, which is looked for from `from`.
std::size_t length_through(std::string_view sql, std::string_view end, std::size_t from) {
  const std::size_t at = sql.find(end, from);
  return at == none ? sql.size() : at + end.size();
}

std::size_t comment_length(std::string_view sql) {
  std::size_t at = 2;
  for (int depth = 1; depth > 0 && at < sql.size();) {
    const std::string_view pair = sql.substr(at, 2);
    const int step = pair == "/*" ? 1 : pair == "*/" ? -1 : 0;
    depth += step;
    at += step == 0 ? 1 : 2;
  }
  return at;
}

/// For `E'...'`, in which a backslash escapes the next character.
std::size_t escape_string_length(std::string_view sql) {
  std::size_t at = 2;
  while (at < sql.size() && (sql[at] != '\'' || sql.substr(at, 2) == "''")) {
    at += sql[at] == '\\' || sql[at] == '\'' ? 2U : 1U;
  }
  return std::min(at + 1, sql.size());
}

std::size_t token_length(std::string_view sql) {
  const auto run = [&](auto wanted) {
    return static_cast<std::size_t>(std::find_if_not(sql.begin() + 1, sql.end(), wanted) - sql.begin());
  };
  if (sql.starts_with("--")) return std::min(sql.find_first_of("\r\n"), sql.size());
  if (sql.starts_with("/*")) return comment_length(sql);
  if (sql.starts_with("E'") || sql.starts_with("e'")) return escape_string_length(sql);
  if (sql.front() == '"') return length_through(sql, "\"", 1);
  if (sql.front() == '\'') {
    const std::size_t length = length_through(sql, "'", 1);
    return sql.substr(0, length).find('\\') == none ? length : sql.size();
  }
  if (sql.front() == '$') {
    if (sql.size() > 1 && is_digit(sql[1])) return run(is_digit);
    const std::size_t tag = run([](char c) { return c != '$' && in_word(c); });
    return sql.substr(tag).starts_with('$') ? length_through(sql, sql.substr(0, tag + 1), tag + 1) : 1;
  }
  if (is_digit(sql.front())) return run(is_digit);
  return in_word(sql.front()) ? run(in_word) : 1;
}

/// Words, quoted names, strings and single signs, without comments. A doubled quote starts another token.
std::vector<std::string_view> tokens_of(std::string_view sql) {
  std::vector<std::string_view> tokens;
  while (!(sql = trimmed(sql)).empty()) {
    const std::string_view token = sql.substr(0, token_length(sql));
    if (!token.starts_with("--") && !token.starts_with("/*")) tokens.push_back(token);
    sql.remove_prefix(token.size());
  }
  return tokens;
}

/// Whether the parenthesis at `open` holds more than one argument.
bool has_several_arguments(const std::vector<std::string_view>& tokens, std::size_t open) {
  int depth = 1;
  for (std::size_t i = open + 1; i < tokens.size() && depth > 0; ++i) {
    if (tokens[i] == "," && depth == 1) return true;
    if (tokens[i] == "(" || tokens[i] == "[") ++depth;
    if (tokens[i] == ")" || tokens[i] == "]") --depth;
  }
  return false;
}

/// Whether the token at `at` is the schema of a table that the statement changes.
bool starts_target(const std::vector<std::string_view>& tokens, std::size_t at) {
  if (at + 1 >= tokens.size() || tokens[at + 1] != ".") return false;
  const auto previous = [&] { return at == 0 ? std::string() : lower_case(tokens[--at]); };
  std::string word = previous();
  if (word == "only") word = previous();
  return word == "into" || word == "update" || (word == "from" && previous() == "delete");
}

}  // namespace

bool names_users_table(std::string_view sql) {
  constexpr std::string_view own = "\"ebbkeep\"";
  const std::vector<std::string_view> tokens = tokens_of(sql);
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    if (tokens[i] == own && i + 1 < tokens.size() && tokens[i + 1] == ".") {
      i += 2;
    } else if (tokens[i].starts_with('"') || (tokens[i].starts_with('\'') && tokens[i].find('\\') != none) ||
               (tokens[i] != "ebbkeep" && starts_target(tokens, i))) {
      return true;
    }
  }
  return false;
}

FunctionNames possible_calls(std::string_view sql) {
  FunctionNames names;
  for (std::size_t open = sql.find('('); open != none; open = sql.find('(', open + 1)) {
    std::string_view before = sql.substr(0, sql.substr(0, open).find_last_not_of(" \t\r\n\"") + 1);
    const auto start = std::find_if_not(before.rbegin(), before.rend(), in_word).base();
    const std::string_view name(start, before.end());
    before.remove_suffix(name.size());
    if (!name.empty() && !before.ends_with("pg_catalog.")) names.insert(lower_case(name));
  }
  return names;
}

std::string qualify_calls(std::string_view sql, const FunctionNames& functions) {
  // After these comes the name of a table, an alias or a function that is being defined, or one that has a schema.
  constexpr std::string_view before_other_names = ". as with recursive into table references function";
  std::string qualified;
  const char* copied = sql.data();
  const std::vector<std::string_view> tokens = tokens_of(sql);
  for (std::size_t i = 1; i + 1 < tokens.size(); ++i) {
    const std::string_view word = tokens[i];
    if (tokens[i + 1] != "(" || tokens[i + 1].data() != word.data() + word.size()) continue;
    if (!functions.contains(lower_case(word)) || is_among(lower_case(tokens[i - 1]), before_other_names)) continue;
    // PostgreSQL rewrites the bare `unnest(a, b)` as calls in pg_catalog, and has no function of that form.
    if (lower_case(word) == "unnest" && has_several_arguments(tokens, i + 1)) continue;
    qualified.append(copied, word.data()).append("pg_catalog.");
    copied = word.data();
  }
  return qualified.append(copied, sql.data() + sql.size());
}

}  // namespace ebbkeep
