#pragma once

#include <string_view>

#include "core/text/ascii.h"

// SQL types, as a server's catalog spells them.
namespace ebbkeep {

/// `character` for `character varying(20)[]`.
inline std::string_view base_type(std::string_view type) {
  return type.substr(0, type.find_first_of("( ["));
}

/// Whether it is no array, and its base type is one of the space-separated names.
inline bool is_scalar_of(std::string_view type, std::string_view names) {
  return !type.ends_with("]") && is_among(base_type(type), names);
}

inline bool is_text_type(std::string_view type) {
  return is_scalar_of(type, "bpchar char character varchar text tinytext mediumtext longtext");
}

}  // namespace ebbkeep
