#pragma once

#include <string>
#include <string_view>

#include "core/model/catalog.h"

namespace ebbkeep {

/// Whether a column of type `to` could round, cut or refuse a value of type `from`. Both are as one server's catalog
/// spells them. A type that it does not know is suspect beside a number or a time.
bool narrower(std::string_view to, std::string_view from);

/// Whether a server that copies a column of type `from` into one of type `to` is known to leave every value as it is.
bool keeps_values(std::string_view to, std::string_view from);

/// Whether a type holds whole numbers only.
bool is_integer_type(std::string_view type);

/// Whether the server raises an error, rather than rounding, for each value of `from` that `to` cannot hold.
bool refuses_misfits(std::string_view to, std::string_view from);

/// The exception to that: whether a text is too long for `to` and ends in blanks, which servers cut off silently.
bool cuts_blanks(std::string_view to, std::string_view from, std::string_view value);

/// The statement that gives a column another type.
std::string retype_sql(Dialect dialect, const QualifiedName& table, std::string_view column, std::string_view type);

}  // namespace ebbkeep
