#pragma once

#include <string>
#include <string_view>

#include "core/archive/columns.h"

namespace ebbkeep::archive::mysql {

/// How a value is written, where the text that the server sends would not do.
enum class Encoding {
  text,
  bytes,   ///< `\x` and hexadecimal digits, as on PostgreSQL.
  bits,    ///< A decimal number.
  legacy,  ///< As text if Unicode gives the same bytes back, and the text does not start with `\x`. Else as `bytes`.
  single,  ///< A FLOAT as the DOUBLE of the same value, since the server prints only six of its digits.
};

Encoding encoding_of(const std::string& type);
Encoding encoding_of(const ArchivedColumn& column);

/// Whether the name can stand in SQL as it is.
bool is_charset_name(std::string_view name);

/// Two hexadecimal digits for each byte, as HEX() writes them.
void append_hex(std::string& text, std::string_view bytes);

}  // namespace ebbkeep::archive::mysql
