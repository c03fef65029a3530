#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

// What the parsers need to know about characters, whatever the locale.
namespace ebbkeep {

inline constexpr std::string_view blanks = " \t\r\n\f\v";

inline bool is_digit(char c) {
  return c >= '0' && c <= '9';
}

inline bool is_letter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

inline std::string lower_case(std::string_view text) {
  std::string lower{text};
  std::ranges::transform(lower, lower.begin(), [](char c) { return is_letter(c) ? static_cast<char>(c | 0x20) : c; });
  return lower;
}

inline std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

/// Removes `prefix` from the front of `text`, if it is there.
inline bool consume(std::string_view& text, std::string_view prefix) {
  const bool found = text.starts_with(prefix);
  text.remove_prefix(found ? prefix.size() : 0);
  return found;
}

/// Removes and returns the leading characters that are `wanted`.
template <class Predicate>
std::string_view consume_while(std::string_view& text, Predicate wanted) {
  const std::string_view head{text.begin(), std::ranges::find_if_not(text, wanted)};
  text.remove_prefix(head.size());
  return head;
}

/// Every part, empty ones included.
inline std::vector<std::string_view> split_at(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (auto end = text.find(separator); end != std::string_view::npos; end = text.find(separator)) {
    parts.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  parts.push_back(text);
  return parts;
}

/// Whether `word` is one of the space-separated `words`.
inline bool is_among(std::string_view word, std::string_view words) {
  const auto parts = split_at(words, ' ');
  return std::ranges::find(parts, word) != parts.end();
}

}  // namespace ebbkeep
