#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/model/catalog.h"

// The only way that users' names and text enter SQL, other than as parameters.
namespace ebbkeep {

std::string quote_name(Dialect dialect, std::string_view identifier);
std::string quote_name(Dialect dialect, const QualifiedName& name);
/// `"a", "b"`
std::string quote_names(Dialect dialect, const std::vector<std::string>& identifiers);
std::string quote_text(Dialect dialect, std::string_view text);

}  // namespace ebbkeep
