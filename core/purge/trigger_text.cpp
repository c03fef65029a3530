#include "core/purge/trigger_text.h"

#include <algorithm>
#include <utility>

#include "core/purge/sql_tokens.h"
#include "core/text/ascii.h"

namespace ebbkeep {
namespace {

using sql_tokens::is_at;
using sql_tokens::Token;

/// What a table's name can follow in an INSERT or a REPLACE, where a parenthesis after it calls nothing.
constexpr std::string_view before_inserted = "insert replace into ignore delayed low_priority high_priority";
constexpr std::string_view after_inserted = "values set select table";
constexpr std::string_view before_other_tables = "update from join straight_join using";

/// Takes the rest of a string or a quoted name, and its closing quote.
std::string_view consume_quoted(std::string_view& sql, char quote, bool escapes) {
  std::size_t end = 0;
  while (end < sql.size() && sql[end] != quote) end += escapes && sql[end] == '\\' ? 2U : 1U;
  const std::string_view inside = sql.substr(0, end);
  sql.remove_prefix(std::min(sql.size(), end + 1));
  return inside;
}

/// With empty strings and no comments, but for those that the server runs.
std::string bare_code(std::string_view sql, std::string_view sql_mode) {
  const bool escapes = sql_mode.find("NO_BACKSLASH_ESCAPES") == std::string_view::npos;
  const bool quotes_names = sql_mode.find("ANSI_QUOTES") != std::string_view::npos;
  std::string code;
  bool in_run_comment = false;
  while (!sql.empty()) {
    const char first = sql.front();
    if (first == '#' || (sql.starts_with("--") && (sql.size() == 2 || static_cast<unsigned char>(sql[2]) <= ' '))) {
      consume_while(sql, [](char c) { return c != '\n'; });
    } else if (consume(sql, "/*!") || consume(sql, "/*M!")) {
      consume_while(sql, is_digit);
      in_run_comment = true;
      code += ' ';
    } else if (in_run_comment && consume(sql, "*/")) {
      in_run_comment = false;
      code += ' ';
    } else if (consume(sql, "/*")) {
      const std::size_t end = sql.find("*/");
      sql.remove_prefix(end == std::string_view::npos ? sql.size() : end + 2);
      code += ' ';
    } else if (sql.remove_prefix(1); first == '`' || (first == '"' && quotes_names)) {
      code.append(1, first).append(consume_quoted(sql, first, false)).append(1, first);
    } else if (first == '\'' || first == '"') {
      consume_quoted(sql, first, escapes);
      code += "''";
    } else {
      code += first;
    }
  }
  return code;
}

std::vector<Token> body_of(std::vector<Token> tokens) {
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    if (is_at(tokens, i, "each") && is_at(tokens, i + 1, "row"))
      return {tokens.begin() + static_cast<std::ptrdiff_t>(i + 2), tokens.end()};
  }
  return tokens;
}

bool follows(const std::vector<Token>& tokens, std::size_t at, std::string_view keywords) {
  return at > 0 && !tokens[at - 1].quoted && is_among(tokens[at - 1].text, keywords);
}

/// A table or an alias also stands alone somewhere, and is not qualified where a table's name belongs.
bool may_be_database(const std::vector<Token>& tokens, std::size_t at) {
  if (!is_at(tokens, at + 1, ".") || is_at(tokens, at + 2, "*") || follows(tokens, at, ". @")) return false;
  if (is_at(tokens, at + 3, ".") || follows(tokens, at, before_inserted) || follows(tokens, at, before_other_tables))
    return true;
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    if (tokens[i].word && tokens[i].text == tokens[at].text && !is_at(tokens, i + 1, ".")) return false;
  }
  return !is_among(tokens[at].text, "old new");
}

void note_call(const std::vector<Token>& tokens, std::size_t at, TriggerText& text) {
  const bool qualified = at > 1 && follows(tokens, at, ".");
  if (!is_at(tokens, at + 1, "(") || follows(tokens, qualified ? at - 2 : at, before_inserted)) return;
  if (qualified || tokens[at].quoted) {
    text.calls_routine = true;
  } else if (!is_among(tokens[at].text, "datetime enum any some until columns")) {
    text.functions.insert(tokens[at].text);
  }
}

/// The statement's end after a place, or else the first of the keywords outside parentheses.
std::size_t clause_end(const std::vector<Token>& tokens, std::size_t at, std::string_view keywords) {
  for (int depth = 0; ++at < tokens.size() && !is_at(tokens, at, ";");) {
    depth += is_at(tokens, at, "(") ? 1 : is_at(tokens, at, ")") ? -1 : 0;
    // After a dot, a keyword is a name.
    if (depth == 0 && follows(tokens, at + 1, keywords) && !follows(tokens, at, ". @")) break;
  }
  return at;
}

void add_clause(const std::vector<Token>& tokens, std::size_t at, std::string_view keywords, Words& words) {
  for (const std::size_t end = clause_end(tokens, at, keywords); ++at < end;) words.add(tokens[at].text);
}

TriggerText::Insertion insertion_at(const std::vector<Token>& tokens, std::size_t at) {
  TriggerText::Insertion insertion;
  for (const std::size_t end = clause_end(tokens, at, after_inserted); ++at < end && !is_at(tokens, at, "(");) {
    // MariaDB takes `.name` for a table of the current database.
    if (is_at(tokens, at, ".") && !follows(tokens, at, before_inserted))
      insertion.database = std::exchange(insertion.table, Words(""));
    insertion.table.add(tokens[at].text);
  }
  return insertion;
}

bool is_assigned(const std::vector<Token>& tokens, std::size_t at) {
  return is_at(tokens, at + 1, "=") || is_at(tokens, at + 1, ":");
}

TriggerText::Update update_at(const std::vector<Token>& tokens, std::size_t at) {
  TriggerText::Update update;
  add_clause(tokens, at, "set", update.tables);
  at = clause_end(tokens, at, "set");
  if (!is_at(tokens, at, "set")) return update;
  for (const std::size_t end = clause_end(tokens, at, "where"); ++at < end;) {
    if (is_assigned(tokens, at)) update.columns.add(tokens[at].text);
  }
  return update;
}

/// A list of bare names in parentheses holds tables only after FROM, JOIN and the like.
bool is_inserted_column(const std::vector<Token>& tokens, std::size_t at) {
  if (!is_at(tokens, at + 1, ",") && !is_at(tokens, at + 1, ")")) return false;
  while (at > 1 && follows(tokens, at, ",")) at -= 2;
  if (at < 2 || !follows(tokens, at, "(")) return false;
  const std::size_t table = at - 2;
  return follows(tokens, table > 1 && follows(tokens, table, ".") ? table - 2 : table, "insert replace into");
}

bool is_column(const std::vector<Token>& tokens, std::size_t at) {
  return is_assigned(tokens, at) || is_inserted_column(tokens, at) ||
         (follows(tokens, at, ".") && follows(tokens, at - 1, "old new"));
}

void note_write(const std::vector<Token>& tokens, std::size_t at, TriggerText& text) {
  if (is_at(tokens, at, "delete")) add_clause(tokens, at, "where", text.deletions.emplace_back(""));
  // REPLACE and INSERT are also functions.
  if (follows(tokens, at + 1, "insert replace") && !is_at(tokens, at + 1, "(")) {
    text.insertions.push_back(insertion_at(tokens, at));
    if (is_at(tokens, at, "replace")) add_clause(tokens, at, after_inserted, text.deletions.emplace_back(""));
  }
  if (is_at(tokens, at, "update")) text.updates.push_back(update_at(tokens, at));
  if (tokens[at].text != "new" || !is_at(tokens, at + 1, ".") || at + 2 >= tokens.size()) return;
  // MariaDB's Oracle mode writes `:NEW.a := 1`, with or without SET.
  const std::size_t start = follows(tokens, at, ":") ? at - 1 : at;
  if (follows(tokens, start, "into") || is_at(tokens, at + 3, ":") ||
      (follows(tokens, start, "set ,") && is_assigned(tokens, at + 2)))
    text.assigned.add(tokens[at + 2].text);
}

}  // namespace

TriggerText read_trigger(std::string_view definition, std::string_view sql_mode) {
  const std::vector<Token> tokens = body_of(sql_tokens::tokens_of(bare_code(definition, sql_mode)));
  TriggerText text;
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    text.words.add(tokens[i].text);
    if (!is_column(tokens, i)) text.besides_columns.add(tokens[i].text);
    if (!tokens[i].word) continue;
    note_write(tokens, i, text);
    text.calls_routine = text.calls_routine || is_at(tokens, i, "call");
    if (may_be_database(tokens, i)) text.databases.insert(tokens[i].text);
    note_call(tokens, i, text);
  }
  return text;
}

}  // namespace ebbkeep
