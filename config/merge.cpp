#include "config/merge.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "config/values.h"
#include "core/model/pattern.h"
#include "core/text/ascii.h"
#include "core/text/text.h"

namespace ebbkeep::conf {
namespace {

template <class Target>
struct Key {
  std::string_view name;
  void (*read)(Target&, const Value&);
};

template <class Target>
using Keys = std::vector<Key<Target>>;

const Keys<Config>& config_keys(std::string_view kind) {
  static const std::map<std::string_view, Keys<Config>> keys{
      {"database",
       {{"url", [](Config& c, const Value& v) { c.database = parse_endpoint(as_text(v)); }},
        {"subscribers_ready", [](Config& c, const Value& v) { c.subscribers_ready = as_flag(v); }},
        {"password_file", [](Config&, const Value& v) { as_text(v); }},
        {"table_prefix", [](Config& c, const Value& v) { c.table_prefix = as_string(v).empty() ? "" : as_text(v); }}}},
      {"daemon",
       {{"listen", [](Config& c, const Value& v) { c.daemon.listen = as_listen(v); }},
        {"retention_every", [](Config& c, const Value& v) { c.daemon.retention_every = as_duration(v); }},
        {"drain_every", [](Config& c, const Value& v) { c.daemon.drain_every = as_duration(v); }},
        {"drift_every", [](Config& c, const Value& v) { c.daemon.drift_every = as_duration(v); }},
        {"sample_every", [](Config& c, const Value& v) { c.daemon.sample_every = as_duration(v); }},
        {"keep_history", [](Config& c, const Value& v) { c.daemon.keep_history = as_interval(v); }},
        {"repair", [](Config& c, const Value& v) { c.daemon.repair = as_repair(v); }},
        {"workers", [](Config& c, const Value& v) { c.daemon.workers = static_cast<int>(as_integer(v, 1, 64)); }}}},
      {"limits",
       {{"lock_timeout", [](Config& c, const Value& v) { c.limits.lock_timeout = as_duration(v); }},
        {"max_replica_lag", [](Config& c, const Value& v) { c.limits.max_replica_lag = as_duration(v); }},
        {"max_swap_wait", [](Config& c, const Value& v) { c.limits.max_swap_wait = as_duration(v); }},
        {"replicas", [](Config& c, const Value& v) { c.limits.replicas = as_strings(v); }},
        {"max_rows_per_second",
         [](Config& c, const Value& v) { c.limits.max_rows_per_second = as_integer(v, 1, 1'000'000'000); }},
        {"window", [](Config& c, const Value& v) { c.limits.window = as_window(v); }}}},
      {"s3",
       {{"region", [](Config& c, const Value& v) { c.s3.region = as_text(v); }},
        {"endpoint", [](Config& c, const Value& v) { c.s3.endpoint = as_text(v); }},
        {"credentials_file", [](Config&, const Value& v) { as_text(v); }}}},
      {"queue",
       {{"table", [](Config& c, const Value& v) { c.queue.table = as_table_name(v); }},
        {"time_zone", [](Config& c, const Value& v) { c.queue.time_zone = as_time_zone(v); }}}},
  };
  return keys.at(kind);
}

const Keys<TableDraft>& table_keys() {
  using T = TableDraft;
  static const Keys<T> keys{
      {"time_column", [](T& t, const Value& v) { t.declared.expiry.time.column = as_text(v); }},
      {"time_unit", [](T& t, const Value& v) { t.declared.expiry.time.unit = as_time_unit(v); }},
      {"time_zone", [](T& t, const Value& v) { t.declared.expiry.time.zone = as_time_zone(v); }},
      {"chunk_interval", [](T& t, const Value& v) { t.declared.chunk_interval = as_interval(v); }},
      {"compress_after",
       [](T& t, const Value& v) {
         t.declared.compress_after = as_compress_after(v);
         t.declared.says_never = !t.declared.compress_after;
       }},
      {"retention",
       [](T& t, const Value& v) {
         t.declared.expiry.retention = as_retention(v);
         t.declared.says_forever = !t.declared.expiry.retention;
       }},
      {"segmentby", [](T& t, const Value& v) { t.declared.layout.segmentby = as_columns(v); }},
      {"orderby", [](T& t, const Value& v) { t.declared.layout.orderby = as_order(v); }},
      {"deferred_writes", [](T& t, const Value& v) { t.declared.writes.deferred = as_flag(v); }},
      {"conflict", [](T& t, const Value& v) { t.declared.writes.conflict = as_columns(v); }},
      {"conflict_update", [](T& t, const Value& v) { t.declared.writes.conflict_update = as_columns(v); }},
      {"batch", [](T& t, const Value& v) { t.declared.batch = as_integer(v); }},
      {"max_batches", [](T& t, const Value& v) { t.declared.max_batches = as_integer(v); }},
      {"keep_where", [](T& t, const Value& v) { t.declared.expiry.keep_where = as_text(v); }},
      {"archive_to", [](T& t, const Value& v) { t.declared.expiry.archive_to = as_archive(v); }},
      {"rules", [](T& t, const Value& v) { t.rules = as_rules(v); }},
      {"retention_from", [](T& t, const Value& v) { t.declared.expiry.retention_from = as_text(v); }},
      {"delete_with", [](T& t, const Value& v) { t.declared.expiry.delete_with = as_dependents(v); }},
      {"unlink", [](T& t, const Value& v) { t.declared.expiry.unlink = as_qualified_columns(v); }},
      {"time_format", [](T& t, const Value& v) { t.format.kind = as_time_format(v); }},
      {"time_origin", [](T& t, const Value& v) { t.format.origin = as_instant(v); }},
      {"time_shift", [](T& t, const Value& v) { t.format.shift = static_cast<int>(as_integer(v, 0, 32)); }},
      {"partition_interval", [](T& t, const Value& v) { t.declared.partition_interval = as_bucket(v); }},
      {"partition_by", [](T& t, const Value& v) { t.declared.partition_by = as_text(v); }},
      {"partitions_ahead", [](T& t, const Value& v) { t.declared.partitions_ahead = as_integer(v, 1, 1000); }},
      {"drop_partitions", [](T& t, const Value& v) { t.declared.drop_partitions = as_flag(v); }},
      {"enabled", [](T& t, const Value& v) { t.enabled = as_flag(v); }},
  };
  return keys;
}

const Keys<AggregateDraft>& aggregate_keys() {
  using A = AggregateDraft;
  static const Keys<A> keys{
      {"start_offset", [](A& a, const Value& v) { a.declared.start_offset = as_interval(v); }},
      {"end_offset", [](A& a, const Value& v) { a.declared.end_offset = as_offset(v); }},
      {"schedule_interval", [](A& a, const Value& v) { a.declared.schedule_interval = as_interval(v); }},
      {"retention", [](A& a, const Value& v) { a.declared.retention = as_retention(v); }},
      {"source", [](A& a, const Value& v) { a.definition.source = as_table_name(v); }},
      {"bucket", [](A& a, const Value& v) { a.definition.bucket = as_bucket(v); }},
      {"time_zone", [](A& a, const Value& v) { a.definition.zone = as_time_zone(v); }},
      {"group_by", [](A& a, const Value& v) { a.definition.group_by = as_columns(v); }},
      {"columns", [](A& a, const Value& v) { a.definition.columns = as_aggregate_columns(v); }},
      {"enabled", [](A& a, const Value& v) { a.enabled = as_flag(v); }},
  };
  return keys;
}

template <class Target>
std::vector<std::string_view> names_of(const Keys<Target>& keys) {
  std::vector<std::string_view> names;
  for (const auto& key : keys) names.push_back(key.name);
  return names;
}

/// The valid keys of each kind of section.
const std::map<std::string_view, std::vector<std::string_view>>& key_names() {
  static const std::map<std::string_view, std::vector<std::string_view>> names{
      {"", {"presets", "database", "daemon", "limits", "queue", "s3", "tables", "patterns", "aggregates"}},
      {"database", names_of(config_keys("database"))},
      {"daemon", names_of(config_keys("daemon"))},
      {"limits", names_of(config_keys("limits"))},
      {"queue", names_of(config_keys("queue"))},
      {"s3", names_of(config_keys("s3"))},
      {"tables", names_of(table_keys())},
      {"aggregates", names_of(aggregate_keys())},
  };
  return names;
}

std::string unknown_key(std::string_view kind, std::string_view key) {
  if (kind == "patterns") kind = "tables";
  if (kind == "tables" && lower_case(key) == "where") {
    return "unknown key; keep_where means the opposite: it names the rows that never expire. To expire only some rows, "
           R"(write retention = "forever" and rules = [{ where = "...", retention = "..." }])";
  }
  const auto guess = nearest(key, key_names().at(kind));
  if (guess.word == key) return fmt::format("expected a section headed [{}], in single brackets", key);
  if (guess.close) return fmt::format("unknown key; did you mean {}?", guess.word);
  Strings homes;
  for (const auto& [other, names] : key_names()) {
    if (std::ranges::find(names, key) == names.end()) continue;
    homes.push_back(
        other.empty() ? "above the first section"
                      : fmt::format("under [{}{}]", other, other == "tables" || other == "aggregates" ? ".NAME" : ""));
  }
  if (homes.empty()) return fmt::format("unknown key; the nearest valid one is {}", guess.word);
  return "unknown key here; it belongs " + join(homes, " or ");
}

template <class Target>
void apply_setting(const Section& section, const Setting& setting, const Keys<Target>& keys, Target& target,
                   Draft& draft) {
  const auto key = std::ranges::find(keys, setting.key, &Key<Target>::name);
  if (key == keys.end()) throw std::invalid_argument(unknown_key(section.kind, setting.key));
  const auto* const earlier = draft.written.find(setting.key);
  if (earlier != nullptr && earlier->origin.source == setting.origin.source) {
    throw std::invalid_argument(fmt::format("also set on line {}; keep one of the two", earlier->origin.line));
  }
  key->read(target, setting.value);
  draft.written.set(setting);
}

/// Looking a key up in a section of many unknown ones would take quadratic time.
void report(Remarks& remarks, const Section& section, const Setting& setting, std::string_view message) {
  remarks.error({.kind = section.kind, .name = section.name, .origin = setting.origin}, setting.key, message);
}

template <class Target>
void apply_section(const Section& section, const Keys<Target>& keys, Target& target, Draft& draft, Remarks& remarks) {
  if (draft.written.origin.line == 0) {
    draft.written.kind = section.kind;
    draft.written.name = section.name;
    draft.written.origin = section.origin;
  }
  for (const auto& setting : section.settings) {
    try {
      apply_setting(section, setting, keys, target, draft);
    } catch (const std::invalid_argument& error) {
      report(remarks, section, setting, error.what());
      draft.sound = false;
    }
  }
}

template <class Declaration>
void declare(const Section& section, const Keys<Declaration>& keys, Declaration& draft, Remarks& remarks) {
  try {
    draft.declared.name = as_table_name(section.name);
  } catch (const std::invalid_argument& error) {
    remarks.error(section, "", fmt::format("bad name: {}", error.what()));
    draft.sound = false;
  }
  apply_section(section, keys, draft, draft, remarks);
}

void apply_section(const Section& section, Merged& merged, Remarks& remarks) {
  const auto& kind = section.kind;
  if (kind == "tables") {
    declare(section, table_keys(), merged.tables[section.name], remarks);
  } else if (kind == "patterns") {
    declare(section, table_keys(), merged.patterns[section.name], remarks);
  } else if (kind == "aggregates") {
    declare(section, aggregate_keys(), merged.aggregates[section.name], remarks);
  } else if (kind.empty()) {
    for (const auto& setting : section.settings) {
      if (setting.key != "presets") report(remarks, section, setting, unknown_key(kind, setting.key));
    }
  } else {
    auto& draft = kind == "database" ? merged.database
                  : kind == "daemon" ? merged.daemon
                  : kind == "limits" ? merged.limits
                  : kind == "s3"     ? merged.s3
                                     : merged.queue;
    apply_section(section, config_keys(kind), merged.config, draft, remarks);
  }
}

/// The values that Config starts with, spelt out so that they can be printed.
std::vector<Section> default_sections() {
  const Config config;
  const auto every = [](Duration duration) { return to_string(Interval{.micros = duration.count()}); };
  std::vector<Section> sections{
      {"database", "", {{"table_prefix", config.table_prefix}}},
      {"daemon",
       "",
       {{"listen", config.daemon.listen.value_or("off")},
        {"retention_every", every(config.daemon.retention_every)},
        {"drain_every", every(config.daemon.drain_every)},
        {"drift_every", every(config.daemon.drift_every)},
        {"sample_every", every(config.daemon.sample_every)},
        {"keep_history", to_string(config.daemon.keep_history)},
        {"repair", "safe"},
        {"workers", config.daemon.workers}}},
      {"limits",
       "",
       {{"lock_timeout", every(config.limits.lock_timeout)},
        {"max_replica_lag", every(config.limits.max_replica_lag)},
        {"max_swap_wait", every(config.limits.max_swap_wait)}}},
      {"queue", "", {{"table", config.queue.table}}},
  };
  for (auto& section : sections) {
    for (auto& setting : section.settings) setting.origin.source = "default";
  }
  return sections;
}

/// Starts the draft of a table from the pattern that matches it, so that its own keys override the pattern's.
void inherit_pattern(const Section& section, Merged& merged, Remarks& remarks) {
  if (merged.tables.contains(section.name)) return;
  const TableDraft* first = nullptr;
  for (const auto& [pattern, draft] : merged.patterns) {
    if (!draft.enabled || !matches_pattern(pattern, section.name)) continue;
    if (first != nullptr) remarks.error(section, "", two_patterns(first->declared.name, pattern));
    first = &draft;
  }
  if (first == nullptr) return;
  TableDraft& table = merged.tables[section.name] = *first;
  table.declared.pattern = first->declared.name;
  table.written.origin = {};
  for (auto& setting : table.written.settings) setting.origin = {"pattern " + first->declared.name};
}

}  // namespace

Merged merge(const std::vector<Section>& sections, Remarks& remarks) {
  Merged merged;
  for (const auto& section : default_sections()) apply_section(section, merged, remarks);
  for (const auto& section : sections) {
    if (section.kind != "tables") apply_section(section, merged, remarks);
  }
  for (const auto& section : sections) {
    if (section.kind != "tables") continue;
    inherit_pattern(section, merged, remarks);
    apply_section(section, merged, remarks);
  }
  return merged;
}

}  // namespace ebbkeep::conf
