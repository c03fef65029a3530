#include "core/purge/sql_tokens.h"

#include <algorithm>

#include "core/text/ascii.h"

namespace ebbkeep::sql_tokens {

bool in_word(char c) {
  return is_letter(c) || is_digit(c) || c == '_' || static_cast<unsigned char>(c) >= 0x80;
}

std::vector<Token> tokens_of(std::string_view sql) {
  std::vector<Token> tokens;
  while (!(sql = trimmed(sql)).empty()) {
    const char first = sql.front();
    if (consume(sql, "-- ")) {
      consume_while(sql, [](char c) { return c != '\n' && c != '\r'; });
    } else if (in_word(first)) {
      tokens.push_back({lower_case(consume_while(sql, in_word)), !is_digit(first)});
    } else if (sql.remove_prefix(1); first == '\'' || first == '"' || first == '`') {
      const std::string_view inside = consume_while(sql, [&](char c) { return c != first; });
      sql.remove_prefix(std::min<std::size_t>(sql.size(), 1));
      tokens.push_back({lower_case(inside), first != '\'', true});
    } else if (first == '-' && sql.starts_with('-')) {
      tokens.push_back({"#"});  // A comment to one dialect, and two minus signs to the other.
    } else {
      tokens.push_back({std::string(1, first)});
    }
  }
  return tokens;
}

bool is_at(const std::vector<Token>& tokens, std::size_t at, std::string_view text) {
  return at < tokens.size() && !tokens[at].quoted && tokens[at].text == text;
}

}  // namespace ebbkeep::sql_tokens
