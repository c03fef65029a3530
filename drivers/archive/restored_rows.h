#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "core/archive/layout.h"
#include "core/model/catalog.h"
#include "drivers/db/session.h"

// Looks in a table for rows that were restored earlier. Without an index, hundreds of files share one scan.
namespace ebbkeep::archive {

/// Some values of a row, as a list of names and values. One of no columns matches every row.
using Sample = std::vector<std::string>;

/// Those of the samples that match a row of the table.
std::set<Sample> find_samples(Connection& db, const Relation& table, const std::vector<Sample>& samples);

/// How many of the table's rows an archive would put under each of the days.
std::map<Day, std::int64_t> count_by_day(Session& session, const Relation& table, TimeColumn time,
                                         const std::set<Day>& days);

}  // namespace ebbkeep::archive
