#include "core/archive/columns.h"

#include <algorithm>

#include "core/model/type_fit.h"
#include "core/text/ascii.h"

namespace ebbkeep::archive {
namespace {

/// A type without its length or precision.
std::string unsized(std::string type) {
  if (const std::size_t open = type.find('('); open != std::string::npos) type.erase(open, type.rfind(')') + 1 - open);
  return type;
}

bool holds(const std::string& to, const std::string& from) {
  const bool signed_integer = is_integer_type(to) && is_integer_type(from) && !to.ends_with("unsigned") &&
                              !from.ends_with("unsigned") && to.ends_with("[]") == from.ends_with("[]");
  return to == from || ((unsized(to) == unsized(from) || signed_integer) && !narrower(to, from));
}

}  // namespace

bool is_plain_type(std::string_view type) {
  char quote = 0;
  int depth = 0;
  for (const char c : type) {
    if (c == '\\') return false;
    if (quote != 0) {
      if (c == quote) quote = 0;
    } else if (c == '\'' || c == '"') {
      quote = c;
    } else if (c == '(' || c == ')') {
      depth += c == '(' ? 1 : -1;
      if (depth < 0 || depth > 1) return false;
    } else if (!is_letter(c) && !is_digit(c) &&
               std::string_view(depth > 0 ? " _.[]," : " _.[]").find(c) == std::string_view::npos) {
      return false;
    }
  }
  return !type.empty() && quote == 0 && depth == 0;
}

std::optional<std::string> widest_type(const std::vector<std::string>& types) {
  const auto widest = std::find_if(types.rbegin(), types.rend(), [&](const std::string& to) {
    return std::ranges::all_of(types, [&](const std::string& from) { return holds(to, from); });
  });
  return widest == types.rend() ? std::nullopt : std::optional(*widest);
}

}  // namespace ebbkeep::archive
