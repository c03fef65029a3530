#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace ebbkeep::sql_tokens {

struct Token {
  std::string text;  ///< In lower case, without its quotes.
  bool word = false;
  bool quoted = false;
};

bool in_word(char c);

/// It leaves out only the comments that both dialects have, and takes no backslash for an escape.
std::vector<Token> tokens_of(std::string_view sql);

/// Whether there is a token at that place, with that text and no quotes.
bool is_at(const std::vector<Token>& tokens, std::size_t at, std::string_view text);

}  // namespace ebbkeep::sql_tokens
