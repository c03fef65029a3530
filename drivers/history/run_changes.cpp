#include <algorithm>

#include <nlohmann/json.hpp>

#include "core/text/append.h"
#include "drivers/history/run_log.h"

namespace ebbkeep {

void RunChanges::add(const RunChanges& other) {
  cutoff = std::max(cutoff, other.cutoff);
  deleted_rows += other.deleted_rows;
  written_rows += other.written_rows;
  estimated = estimated || other.estimated;
  append(dropped, other.dropped);
  for (const OtherRows& rows : other.other_tables) {
    auto known = std::ranges::find(other_tables, rows.table, &OtherRows::table);
    if (known == other_tables.end()) known = other_tables.insert(known, {rows.table});
    known->deleted_rows += rows.deleted_rows;
    known->updated_rows += rows.updated_rows;
  }
}

std::string encode(const RunChanges& changes) {
  auto json = nlohmann::json::object();
  if (changes.cutoff) json["cutoff"] = changes.cutoff->time_since_epoch().count();
  if (changes.deleted_rows != 0) json["deleted_rows"] = changes.deleted_rows;
  if (changes.written_rows != 0) json["written_rows"] = changes.written_rows;
  if (changes.estimated) json["estimated"] = true;
  if (!changes.dropped.empty()) json["dropped"] = changes.dropped;
  for (const OtherRows& rows : changes.other_tables) {
    json["other_tables"].push_back(
        {{"table", rows.table}, {"deleted_rows", rows.deleted_rows}, {"updated_rows", rows.updated_rows}});
  }
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

RunChanges decode_changes(const std::string& text) {
  const auto json = nlohmann::json::parse(text);
  RunChanges changes{.deleted_rows = json.value("deleted_rows", std::int64_t{0}),
                     .estimated = json.value("estimated", false),
                     .dropped = json.value("dropped", std::vector<std::string>{}),
                     .written_rows = json.value("written_rows", std::int64_t{0})};
  if (json.contains("cutoff")) changes.cutoff = Instant{Duration{json.at("cutoff").get<std::int64_t>()}};
  for (const auto& rows : json.value("other_tables", nlohmann::json::array())) {
    changes.other_tables.push_back({rows.at("table"), rows.at("deleted_rows"), rows.at("updated_rows")});
  }
  return changes;
}

}  // namespace ebbkeep
