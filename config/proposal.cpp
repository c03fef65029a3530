#include "config/proposal.h"

#include <fmt/format.h>

#include <stdexcept>

#include "config/declarations.h"
#include "core/model/expiry.h"
#include "core/model/layout.h"
#include "core/text/ascii.h"
#include "core/text/text.h"
#include "core/time/format.h"

namespace ebbkeep::conf {
namespace {

void put(Section& section, const std::string& key, const std::optional<Interval>& interval) {
  if (interval) section.set({key, to_string(*interval)});
}

void put(Section& section, const std::string& key, const std::optional<std::string>& text) {
  if (text) section.set({key, *text});
}

std::optional<StringTable> in_other_database(const std::optional<std::string>& archive_to) {
  const QualifiedName place = locate(archive_to.value_or(""), Dialect::mysql, "");
  if (place.schema.empty()) return std::nullopt;
  return StringTable{{"database", place.schema}, {"table", place.name}};
}

Items describe(const std::vector<RetentionRule>& rules) {
  Items items;
  for (const auto& [where, retention] : rules) {
    items.push_back({.strings = {{"where", where}, {"retention", period_text(retention)}}});
  }
  return items;
}

Items describe(const std::vector<Dependent>& dependents) {
  Items items;
  for (const auto& [table, on, parent, archive_to] : dependents) {
    Item& item = items.emplace_back(Item{.strings = {{"table", table}}});
    if (parent) item.strings.push_back({"parent", *parent});
    if (!on.empty()) item.tables.push_back({"on", {}});
    for (const auto& [own, parents] : on) item.tables.back().second.push_back({own, parents});
    if (const auto table_elsewhere = in_other_database(archive_to)) {
      item.tables.emplace_back("archive_to", *table_elsewhere);
    } else if (archive_to) {
      item.strings.push_back({"archive_to", *archive_to});
    }
    if (on.empty() && !archive_to) item = {table};
  }
  return items;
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
  const Expiry& expiry = table.expiry;
  const TimeDeclaration& time = expiry.time;
  Section section{"tables", table.name, {{"time_column", time.column}}};
  if (time.unit) section.set({"time_unit", std::string{to_string(*time.unit)}});
  if (time.format) section.set({"time_format", std::string{format_name(time.format->kind)}});
  if (time.format && time.format->kind == TimeKind::snowflake) {
    section.set({"time_origin", format_instant(time.format->origin)});
    section.set({"time_shift", time.format->shift});
  }
  put(section, "time_zone", time.zone);
  put(section, "partition_interval", table.partition_interval);
  put(section, "partition_by", table.partition_by);
  put(section, "chunk_interval", table.chunk_interval);
  put(section, "compress_after", table.compress_after);
  if (table.layout.segmentby) section.set({"segmentby", *table.layout.segmentby});
  if (table.layout.orderby) section.set({"orderby", format_order(*table.layout.orderby)});
  if (expiry.retention) section.set({"retention", period_text(expiry.written_retention())});
  if (!expiry.rules.empty()) section.set({"rules", describe(expiry.rules)});
  put(section, "retention_from", expiry.retention_from);
  put(section, "keep_where", expiry.keep_where);
  if (const auto table_elsewhere = in_other_database(expiry.archive_to)) {
    section.set({"archive_to", *table_elsewhere});
  } else {
    put(section, "archive_to", expiry.archive_to);
  }
  if (!expiry.delete_with.empty()) section.set({"delete_with", describe(expiry.delete_with)});
  if (!expiry.unlink.empty()) section.set({"unlink", expiry.unlink});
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
    put(section, "time_zone", definition->zone);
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
