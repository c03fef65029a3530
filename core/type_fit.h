#pragma once

#include <string>
#include <string_view>

#include "core/catalog.h"

namespace ebbkeep {

/// Whether a column of type `to` could round, cut or refuse a value of type `from`. Both are as one server's catalog
/// spells them. False for types that it knows nothing of.
bool narrower(std::string_view to, std::string_view from);

/// Whether a type holds whole numbers only.
bool is_integer_type(std::string_view type);

/// The statement that gives a column another type.
std::string retype_sql(Dialect dialect, const QualifiedName& table, std::string_view column, std::string_view type);

}  // namespace ebbkeep
