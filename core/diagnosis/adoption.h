#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/rollup/aggregate.h"

// From what a database holds to the declaration that would describe it.
namespace ebbkeep {

/// Where a declared name points under the usual search path: equal for two names of one table.
QualifiedName usual_place(std::string_view declared, const Config& config);

/// A name that `locate` leads back to the relation, preferably `recorded`. `visible`: the search path finds it. Empty
/// when there is none, as for a table without the prefix on MySQL.
std::optional<std::string> declarable_name(const QualifiedName& name, bool visible, std::string_view recorded,
                                           const Config& config);

/// The column most likely to say when a row was added. Null when there is none.
const Column* likely_time_column(const Relation& relation);

/// Completes `table.declared`, which has its name and time, from the native jobs and from ebbkeep's record. Every
/// interval comes from one of those two.
void adopt(Table& table);

/// An aggregate as recorded and as its native job refreshes it, without its retention. Only a recorded one has a name.
AggregateDeclaration adopt(const Aggregate& aggregate);

}  // namespace ebbkeep
