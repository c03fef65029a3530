#include "config/proposal.h"

#include <fmt/format.h>

#include <stdexcept>

#include "config/declarations.h"
#include "core/model/layout.h"
#include "core/text/ascii.h"
#include "core/text/text.h"

namespace ebbkeep::conf {
namespace {

void put(Section& section, const std::string& key, const std::optional<Interval>& interval) {
  if (interval) section.set({key, to_string(*interval)});
}

void put(Section& section, const std::string& key, const std::optional<std::string>& text) {
  if (text) section.set({key, *text});
}

/// The sections in effect. Each origin is a position instead of a place: the section's index as the source, and as the
/// line, the setting's index counted from 1.
std::vector<Section> in_effect(const std::vector<Proposed>& proposal) {
  std::vector<Section> sections;
  for (std::size_t index = 0; index < proposal.size(); ++index) {
    const auto& proposed = proposal[index];
    if (proposed.commented) continue;
    auto& section = sections.emplace_back(proposed.section);
    section.origin = {std::to_string(index)};
    for (std::uint32_t line = 0; auto& setting : section.settings) setting.origin = {section.origin.source, ++line};
    std::erase_if(section.settings, [&](const Setting& each) { return proposed.commented_keys.contains(each.key); });
  }
  return sections;
}

}  // namespace

void Proposed::withdraw(const std::string& key, const std::string& reason) {
  const bool alone = is_among(key, "chunk_interval compress_after retention orderby") && section.find(key) != nullptr &&
                     commented_keys.insert(key).second;
  commented = commented || !alone;
  notes.push_back(fmt::format("{} is commented out: {}", alone ? key : "This section", reason));
}

Section describe(const TableDeclaration& table) {
  const auto& [time, retention, keep_where, archive_to] = table.expiry;
  Section section{"tables", table.name, {{"time_column", time.column}}};
  if (time.unit) section.set({"time_unit", std::string{to_string(*time.unit)}});
  put(section, "time_zone", time.zone);
  put(section, "chunk_interval", table.chunk_interval);
  put(section, "compress_after", table.compress_after);
  if (table.layout.segmentby) section.set({"segmentby", *table.layout.segmentby});
  if (table.layout.orderby) section.set({"orderby", format_order(*table.layout.orderby)});
  put(section, "retention", retention);
  put(section, "keep_where", keep_where);
  put(section, "archive_to", archive_to);
  if (table.writes.deferred) section.set({"deferred_writes", true});
  if (!table.writes.conflict.empty()) section.set({"conflict", table.writes.conflict});
  if (table.writes.conflict_update) section.set({"conflict_update", *table.writes.conflict_update});
  return section;
}

Section describe(const AggregateDeclaration& aggregate) {
  Section section{"aggregates", aggregate.name};
  if (const auto& definition = aggregate.definition) {
    section.set({"source", definition->source});
    put(section, "bucket", definition->bucket);
    if (!definition->group_by.empty()) section.set({"group_by", definition->group_by});
    section.set({"columns", definition->columns});
  }
  put(section, "start_offset", aggregate.start_offset);
  put(section, "end_offset", aggregate.end_offset);
  put(section, "schedule_interval", aggregate.schedule_interval);
  put(section, "retention", aggregate.retention);
  return section;
}

Config make_valid(std::vector<Proposed>& proposal) {
  while (true) {
    Remarks remarks;
    auto merged = merge(in_effect(proposal), remarks);
    settle_declarations(merged, remarks);
    if (remarks.errors_by_place().empty()) return std::move(merged.config);
    for (const auto& [place, message] : remarks.errors_by_place()) {
      auto& proposed = proposal.at(std::stoul(place.first));
      if (proposed.section.kind == "database") throw std::runtime_error(message);
      proposed.withdraw(place.second == 0 ? "" : proposed.section.settings.at(place.second - 1).key, message);
    }
  }
}

std::string to_toml(const std::vector<Proposed>& proposal) {
  std::string text;
  for (const auto& [section, notes, commented, commented_keys] : proposal) {
    if (!text.empty()) text += '\n';
    for (const auto& note : notes) text += fmt::format("## {}\n", printable(note));
    text += fmt::format("{}[{}]\n", commented ? "# " : "", heading(section));
    for (const auto& setting : section.settings) {
      text += fmt::format("{}{}\n", commented || commented_keys.contains(setting.key) ? "# " : "", to_toml(setting));
    }
  }
  return text;
}

}  // namespace ebbkeep::conf
