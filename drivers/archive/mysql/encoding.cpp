#include "drivers/archive/mysql/encoding.h"

#include <algorithm>
#include <array>

#include "core/text/ascii.h"
#include "core/text/text.h"
#include "core/text/type_name.h"

namespace ebbkeep::archive::mysql {

Encoding encoding_of(const std::string& type) {
  const std::string_view name = base_type(type);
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

void append_hex(std::string& text, std::string_view bytes) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  std::size_t at = text.size();
  text.resize(at + 2 * bytes.size());
  for (const char c : bytes) {
    text[at++] = digits[static_cast<unsigned char>(c) / 16];
    text[at++] = digits[static_cast<unsigned char>(c) % 16];
  }
}

}  // namespace ebbkeep::archive::mysql
