#pragma once

#include <string>
#include <string_view>

#include "core/model/catalog.h"

// Where a plain table's rows will fall once it is a hypertable: chunks start at multiples of their length from 1970.
namespace ebbkeep {

/// The declared length of a chunk, in seconds or in the ticks of an epoch column.
double chunk_length(const TableDeclaration& declared);

/// SQL for how many chunks lie between 1970 and the time `value`.
std::string chunk_number_sql(TimeKind kind, std::string_view value, double length);

}  // namespace ebbkeep
