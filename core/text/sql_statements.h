#pragma once

#include <string_view>
#include <vector>

namespace ebbkeep {

/// Cuts MySQL text at the semicolons outside its quotes and comments, leaving out what is empty. It does not know
/// compound statements.
std::vector<std::string_view> mysql_statements(std::string_view sql, bool backslash_escapes);

}  // namespace ebbkeep
